//! A throwaway certificate authority.

use anyhow::Result;
use openssl::asn1::Asn1Time;
use openssl::bn::{BigNum, MsbOption};
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslAcceptor, SslMethod, SslVerifyMode};
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509NameBuilder};

pub struct Authority(Identity);

/// A certificate and its key.
pub struct Identity {
    certificate: X509,
    key: PKey<Private>,
}

impl Default for Authority {
    fn default() -> Self {
        Self::new()
    }
}

impl Authority {
    pub fn new() -> Self {
        Self(Identity::create("test authority", None).expect("a CA certificate"))
    }

    /// What a client must trust.
    pub fn pem(&self) -> String {
        self.0.certificate_pem()
    }

    /// A certificate for a client, or for a server on `localhost` and `127.0.0.1`.
    pub fn issue(&self, name: &str) -> Identity {
        Identity::create(name, Some(&self.0)).expect("a certificate")
    }

    pub(super) fn acceptor(&self, verify_clients: bool) -> Result<SslAcceptor> {
        let identity = self.issue("localhost");
        let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls())?;
        acceptor.set_certificate(&identity.certificate)?;
        acceptor.set_private_key(&identity.key)?;
        acceptor.set_session_id_context(b"testkit")?;
        if verify_clients {
            acceptor.cert_store_mut().add_cert(self.0.certificate.clone())?;
            acceptor.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
        }
        Ok(acceptor.build())
    }
}

impl Identity {
    pub fn certificate_pem(&self) -> String {
        String::from_utf8(self.certificate.to_pem().expect("PEM")).expect("PEM is ASCII")
    }

    pub fn key_pem(&self) -> String {
        String::from_utf8(self.key.private_key_to_pem_pkcs8().expect("PEM")).expect("PEM is ASCII")
    }

    fn create(common_name: &str, issuer: Option<&Identity>) -> Result<Self> {
        let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)?;
        let mut name = X509NameBuilder::new()?;
        name.append_entry_by_nid(Nid::COMMONNAME, common_name)?;
        let name = name.build();
        let mut serial = BigNum::new()?;
        serial.rand(64, MsbOption::MAYBE_ZERO, false)?;

        let mut builder = X509::builder()?;
        builder.set_version(2)?;
        builder.set_serial_number(&*serial.to_asn1_integer()?)?;
        builder.set_subject_name(&name)?;
        builder.set_issuer_name(issuer.map_or(&name, |issuer| issuer.certificate.subject_name()))?;
        builder.set_pubkey(&key)?;
        builder.set_not_before(&*Asn1Time::from_unix(0)?)?;
        builder.set_not_after(&*Asn1Time::days_from_now(30)?)?;
        let extension = match issuer {
            None => BasicConstraints::new().critical().ca().build()?,
            Some(_) => {
                let context = builder.x509v3_context(None, None);
                SubjectAlternativeName::new().dns("localhost").ip("127.0.0.1").build(&context)?
            }
        };
        builder.append_extension(extension)?;
        builder.sign(issuer.map_or(&key, |issuer| &issuer.key), MessageDigest::sha256())?;
        Ok(Self { certificate: builder.build(), key })
    }
}
