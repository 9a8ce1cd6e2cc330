//! URLs and endpoints.

use outlast_engine::Failure;
use outlast_http::endpoint::{Endpoint, Secrets};
use outlast_http::url;

use crate::delivery::endpoints::options;
use crate::delivery::message::invalid;
use crate::pg::datum::Array;
use crate::pg::{Call, Oid, Reply};

crate::export!(net_urlencode, net_url_with_params, net_endpoint, net_lane, net_validate_options);

fn net_urlencode(call: &Call) -> Result<Reply, Failure> {
    call.reply(url::encode(&call.required::<String>(0, "string")))
}

fn net_url_with_params(call: &Call) -> Result<Reply, Failure> {
    let Array::<Option<String>>(pairs) = call.required(1, "params_array");
    let pairs: Vec<String> = pairs.into_iter().flatten().collect();
    call.reply(url::with_params(&call.required::<String>(0, "url"), &pairs).map_err(invalid)?.0)
}

/// The path is left as it is: in a workflow it may hold references.
fn net_endpoint(call: &Call) -> Result<Reply, Failure> {
    let (server, path): (String, String) = (call.required(0, "server"), call.required(1, "path"));
    call.reply(format!("endpoint://{}/{}", url::encode(&server), path.strip_prefix('/').unwrap_or(&path)))
}

fn net_lane(call: &Call) -> Result<Reply, Failure> {
    call.reply(url::host_key_of(&call.required::<String>(0, "url")))
}

fn net_validate_options(call: &Call) -> Result<Reply, Failure> {
    const PG_FOREIGN_SERVER: Oid = 1417;
    const PG_USER_MAPPING: Oid = 1418;
    let options = options(call.optional(0));
    match call.required(1, "catalog") {
        PG_FOREIGN_SERVER => drop(Endpoint::from_options(&options).map_err(invalid)?),
        PG_USER_MAPPING => drop(Secrets::from_options(&options).map_err(invalid)?),
        _ if options.is_empty() => {}
        _ => return Err(super::bad_argument("outlast_http has options only for servers and user mappings")),
    }
    call.void()
}
