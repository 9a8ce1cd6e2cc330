use std::time::Duration;

use outlast_http::endpoint::{Endpoint, Secrets};
use outlast_http::multipart::{self, FormPart};
use outlast_http::retry;
use outlast_http::url::{self, Url};
use outlast_http::{Request, SECOND, check_headers, find_header, text};

fn options(list: &[(&str, &str)]) -> Vec<(String, String)> {
    list.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

#[test]
fn params_join_the_query_before_the_fragment() {
    let pairs = [url::encode_pair("a b", "é&="), "c=d".to_owned()];
    let joined = |text| url::with_params(text, &pairs).unwrap().0;
    assert_eq!(joined("http://h?x=1#f"), "http://h/?x=1&a%20b=%C3%A9%26%3D&c=d#f");
    assert_eq!(joined("endpoint://e/p"), "endpoint://e/p?a%20b=%C3%A9%26%3D&c=d");
}

#[test]
fn errors_about_urls_and_headers_repeat_no_secret() {
    let error = |text| Url::parse(text).unwrap_err().to_string();
    assert_eq!(error("localhost:6666"), "invalid URL \"localhost:6666\": Unsupported URL scheme");
    assert_eq!(
        error("ftp://u:secret@h/p?k=secret"),
        "invalid URL \"ftp://...@h/p?...\": Unsupported URL scheme"
    );
    for url in ["http://u:secret?more@h/", "http://u:secret/a#more@h/"] {
        assert!(error(url).starts_with("invalid URL \"http://u?...\""), "{}", error(url));
    }
    for header in [("Authorization", "secret\n"), ("Authorization: secret", "")] {
        let message = check_headers(&options(&[header])).unwrap_err().to_string();
        assert!(message.contains("Authorization") && !message.contains("secret"), "{message}");
    }
}

#[test]
fn spellings_of_one_server_share_a_host_key() {
    assert_eq!(url::host_key_of("HTTPS://u:p@Example.COM./a"), "example.com:443");
    assert_eq!(url::host_key_of("endpoint://%61%20b/x"), url::host_key_of("endpoint://a b?y"));
    assert_eq!(url::endpoint_of_host_key(&url::host_key_of("endpoint://a%20b/x")).as_deref(), Some("a b"));
}

#[test]
fn a_path_cannot_leave_its_endpoint() {
    let endpoint = Endpoint::from_options(&options(&[("base_url", "https://api.example/v1")])).unwrap();
    for (path, url) in [
        ("/", ""),
        ("/a?b=/../", "/a?b=/../"),
        ("//evil.example/", "/evil.example/"),
        ("@evil.example", "/@evil.example"),
    ] {
        assert_eq!(endpoint.url(path).unwrap().as_str(), format!("https://api.example/v1{url}"));
    }
    for path in
        ["/../v2", "/a/../../v1x", "/%2e%2E/x", "/..%2fx", "/..\\x", "/..;/x", "/a b", "/a\r\nHost: evil"]
    {
        assert!(endpoint.url(path).is_err(), "{path}");
    }
}

#[test]
fn bad_options_are_named_but_not_repeated() {
    for option in [
        ("bearer_token", "secret\n"),
        ("password", "secret"),
        ("signing_secret", "secret!"),
        ("id", "secret"),
    ] {
        let message = Secrets::from_options(&options(&[option])).err().unwrap().to_string();
        assert!(
            !message.replace("signing_secret", "").replace("secrets", "").contains("secret"),
            "{message}"
        );
    }
    for option in [
        ("base_url", "https://u:p@h"),
        ("rate_limit", "0/s"),
        ("rate_limit", "NaN"),
        ("max_concurrency", "0"),
    ] {
        assert!(
            Endpoint::from_options(&options(&[("base_url", "https://h"), option])).is_err(),
            "{option:?}"
        );
    }
}

#[test]
fn an_endpoints_headers_replace_the_callers() {
    let endpoint = Endpoint::from_options(&options(&[("base_url", "https://h")])).unwrap();
    let secrets = Secrets::from_options(&options(&[
        ("username", "u"),
        ("password", "p"),
        ("signing_secret", "whsec_YQ== Yg"),
    ]))
    .unwrap();
    let mut request = Request::new("POST", endpoint.url("/").unwrap(), Duration::from_secs(1));
    request.headers = options(&[("authorization", "mine"), ("HOST", "elsewhere"), ("Idempotency-Key", "k")]);
    endpoint.authorize(&mut request, &secrets, "id", 5 * SECOND).unwrap();
    assert_eq!(request.headers, options(&[("Idempotency-Key", "k")]));
    let header = |name| find_header(&request.credentials.headers, name).unwrap();
    assert_eq!(["authorization", "webhook-id", "webhook-timestamp"].map(header), ["Basic dTpw", "k", "5"]);
    assert_eq!(header("webhook-signature").split(' ').count(), 2);
    request.method = "TRACE".to_owned();
    assert!(endpoint.authorize(&mut request, &secrets, "id", 0).is_err());
}

#[test]
fn retries_stored_by_the_first_release_open_and_end_with_their_attempts() {
    let stored = r#"{"delay": 100, "backoff": 2.0, "max_delay": 900, "max_attempts": 3}"#;
    let policy: retry::RequestRetries = serde_json::from_str(stored).unwrap();
    assert_eq!([1, 2, 3].map(|attempt| policy.wait(attempt, None, 0.0)), [Some(100), Some(200), None]);
    assert_eq!((policy.wait(1, Some(5000), 0.5), policy.wait(3, Some(1), 0.5)), (Some(5000), None));
    assert_eq!([404, 408, 429, 500].map(|status| policy.retries_status(status)), [false, true, true, true]);
}

#[test]
fn text_follows_its_charset_and_admits_its_losses() {
    let decode = |kind, bytes| {
        let decoded = text::decode(kind, bytes, 100);
        (decoded.text.into_owned(), decoded.lossy)
    };
    assert_eq!(decode(Some("text/plain; Charset=\"ISO-8859-1\""), b"\xe9"), ("é".into(), false));
    assert_eq!(decode(Some("text/plain;charset=utf-16"), b"\xfe\xff\0a"), ("a".into(), false));
    assert_eq!(decode(None, b"a\0b"), ("a\u{fffd}b".into(), true));
    assert_eq!(decode(Some("text/plain; charset=nonsense"), b"\xff"), ("\u{fffd}".into(), true));
}

#[test]
fn long_text_is_decoded_whole_unless_it_outgrows_its_limit() {
    let (kind, bytes) = (Some("text/plain; charset=shift_jis"), b"a\x93\xfa".repeat(100_000));
    let whole = text::decode(kind, &bytes, 400_000);
    assert!(whole.text == "a日".repeat(100_000) && !whole.lossy);
    let cut = text::decode(kind, &bytes, 100_000);
    assert!(whole.text.starts_with(&*cut.text) && cut.text.len() < 200_000 && cut.lossy);
}

#[test]
fn a_parts_name_cannot_forge_a_header() {
    let part =
        FormPart { name: "a\"\r\nX: y", filename: Some("f"), content_type: Some("image/png"), data: b"\0" };
    let (kind, body) = multipart::encode(&[part]).unwrap();
    let expected = "--B\r\nContent-Disposition: form-data; name=\"a%22%0D%0AX: y\"; filename=\"f\"\r\n\
                    Content-Type: image/png\r\n\r\n\0\r\n--B--\r\n";
    assert_eq!(String::from_utf8(body).unwrap().replace(kind.split_once('=').unwrap().1, "B"), expected);
}
