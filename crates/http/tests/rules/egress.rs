use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use outlast_http::egress::{EgressPolicy, Rules, classify};
use proptest::prelude::*;

fn permits(allow: &str, deny: &str, host: &str, address: &str) -> bool {
    EgressPolicy { allow: allow.parse().unwrap(), deny: deny.parse().unwrap() }
        .check(host, address.parse().unwrap())
        .is_ok()
}

#[test]
fn addresses_are_classified_up_to_the_edges_of_their_networks() {
    let kinds = [
        (Some("loopback"), "127.0.0.1 127.255.255.255 ::1 ::ffff:127.0.0.1"),
        (
            Some("private"),
            "10.0.0.0 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.0 100.127.255.255 fd00::1 2002:a00:1::",
        ),
        (Some("link-local"), "169.254.169.254 fe80::1 64:ff9b::a9fe:a9fe"),
        (Some("multicast"), "224.0.0.1 ff02::1"),
        (
            Some("reserved"),
            "0.0.0.0 255.255.255.255 192.0.0.192 198.19.0.1 :: ::7f00:1 ::ffff:0:7f00:1 64:ff9b:1::1 2001::1 2001:db8::1",
        ),
        (
            None,
            "9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0 100.128.0.0 223.255.255.255 2600::1 64:ff9b::b00:1",
        ),
    ];
    for (kind, addresses) in kinds {
        for address in addresses.split(' ') {
            assert_eq!(classify(address.parse().unwrap()), kind, "{address}");
        }
    }
}

#[test]
fn the_allow_list_opens_networks_hosts_and_subdomains() {
    let allow = "10.1.0.0/16, Billing.Internal., *.corp.example, ::1";
    assert!(permits(allow, "", "any", "10.1.2.3") && permits(allow, "", "any", "::1"));
    assert!(
        permits(allow, "", "billing.internal", "10.9.9.9")
            && permits(allow, "", "a.b.corp.example", "10.9.9.9")
    );
    for host in ["any", "corp.example", "evilcorp.example", "x.billing.internal"] {
        assert!(!permits(allow, "", host, "10.9.9.9"), "{host}");
    }
}

#[test]
fn the_deny_list_wins() {
    assert!(!permits("*", "10.0.0.5", "db", "::ffff:10.0.0.5"));
    assert!(!permits("*", "127.0.0.0/8", "db", "0.0.0.0"));
    assert!(!permits("", "*.example.com", "a.example.com", "11.0.0.1"));
    assert!(!permits("", "example.com", "ｅxample.com", "11.0.0.1"));
    assert!(permits("", "*.example.com", "example.org", "11.0.0.1"));
}

#[test]
fn a_mistyped_rule_is_an_error() {
    for rule in ["10.0.0.0/33", "10.0.0", "http://a", "a:80", "a b", "*a.com", "a.*", "*.", "é.com"] {
        assert!(rule.parse::<Rules>().is_err(), "{rule}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn an_ipv4_address_is_the_same_inside_ipv6(bits: u32) {
        let plain = classify(Ipv4Addr::from(bits).into());
        let bits = u128::from(bits);
        for wrapped in [0xffff << 32 | bits, 0x64_ff9b << 96 | bits, 0x2002 << 112 | bits << 80] {
            prop_assert_eq!(classify(IpAddr::V6(Ipv6Addr::from(wrapped))), plain);
        }
    }
}
