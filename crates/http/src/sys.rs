//! All of this crate's `unsafe`: what the `curl` crate and the standard library don't wrap.

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_uint, c_void};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, RawFd};
use std::{io, ptr};

use curl::easy::Easy2;
use curl_sys::{CURL_SOCKET_BAD, CURLoption, curl_easy_setopt, curl_sockaddr, curl_socket_t, curlsocktype};
use polling::{Event, PollMode, Poller};
use socket2::{Domain, Socket, Type};

const CURLOPT_RESOLVER_START_FUNCTION: CURLoption = curl_sys::CURLOPTTYPE_FUNCTIONPOINT + 272;
const CURLOPT_RESOLVER_START_DATA: CURLoption = curl_sys::CURLOPTTYPE_OBJECTPOINT + 273;
const CURLOPT_PREREQFUNCTION: CURLoption = curl_sys::CURLOPTTYPE_FUNCTIONPOINT + 312;
const CURLOPT_PREREQDATA: CURLoption = curl_sys::CURLOPTTYPE_OBJECTPOINT + 313;
const CURLOPT_QUICK_EXIT: CURLoption = curl_sys::CURLOPTTYPE_LONG + 322;
const CURLU_DEFAULT_PORT: c_uint = 1;
const CURLU_PUNYCODE: c_uint = 1 << 12;

unsafe extern "C" {
    fn curl_url() -> *mut c_void;
    fn curl_url_cleanup(url: *mut c_void);
    fn curl_url_set(url: *mut c_void, part: c_int, text: *const c_char, flags: c_uint) -> c_int;
    fn curl_url_get(url: *mut c_void, part: c_int, text: *mut *mut c_char, flags: c_uint) -> c_int;
    fn curl_url_strerror(code: c_int) -> *const c_char;
}

#[derive(Clone, Copy)]
pub enum UrlPart {
    Whole = 0,
    Scheme = 1,
    Host = 5,
    Port = 6,
    Path = 7,
}

/// A URL as libcurl understands it. Errors are libcurl's reasons.
pub struct ParsedUrl(*mut c_void);

impl ParsedUrl {
    pub fn new(text: &str) -> Result<Self, String> {
        let text = CString::new(text).map_err(|_| "Malformed input to a URL function")?;
        // SAFETY: no preconditions. The functions below answer a null handle with an error code.
        let url = Self(unsafe { curl_url() });
        // SAFETY: the handle is ours, and the string is copied.
        url_result(unsafe { curl_url_set(url.0, UrlPart::Whole as c_int, text.as_ptr(), 0) })?;
        Ok(url)
    }

    pub fn get(&self, part: UrlPart) -> Result<String, String> {
        let flags = match part {
            UrlPart::Port => CURLU_DEFAULT_PORT,
            UrlPart::Host => CURLU_PUNYCODE,
            _ => 0,
        };
        let mut text = ptr::null_mut();
        // SAFETY: on success libcurl returns a C string that we own, copy and free.
        unsafe {
            url_result(curl_url_get(self.0, part as c_int, &mut text, flags))?;
            let copy = CStr::from_ptr(text).to_string_lossy().into_owned();
            curl_sys::curl_free(text.cast());
            Ok(copy)
        }
    }
}

impl Drop for ParsedUrl {
    fn drop(&mut self) {
        // SAFETY: the handle came from curl_url() and is not used again.
        unsafe { curl_url_cleanup(self.0) }
    }
}

fn url_result(code: c_int) -> Result<(), String> {
    if code == 0 {
        return Ok(());
    }
    // SAFETY: every code has a static string.
    Err(unsafe { CStr::from_ptr(curl_url_strerror(code)) }.to_string_lossy().into_owned())
}

/// The callbacks that `curl::easy::Handler` lacks: its `open_socket` is not told the address.
pub trait Dialer {
    fn may_look_up(&mut self) -> bool;
    fn may_dial(&mut self, address: IpAddr) -> bool;
    /// Asked when the connection is ready, each time that libcurl is about to send the request.
    fn may_send(&mut self) -> bool;
}

/// Routes every socket of this handle through its `Dialer`, until the handle is reset.
pub fn guard_sockets<D: Dialer>(easy: &mut Easy2<D>) -> Result<(), curl::Error> {
    let open: extern "C" fn(_, _, _) -> _ = open_socket::<D>;
    let lookup: extern "C" fn(_, _, _) -> _ = lookup_started::<D>;
    let send: extern "C" fn(_, _, _, _, _) -> _ = about_to_send::<D>;
    let dialer: *mut D = easy.get_mut();
    // SAFETY: each option gets the type that libcurl documents. The dialer is boxed inside `easy`, so it
    // stays put for as long as the handle, and libcurl calls back only while no reference to it is live.
    let codes = unsafe {
        // Dropping a handle then leaves its resolver thread behind, where libcurl is new enough.
        curl_easy_setopt(easy.raw(), CURLOPT_QUICK_EXIT, 1 as c_long);
        [
            curl_easy_setopt(easy.raw(), curl_sys::CURLOPT_OPENSOCKETFUNCTION, open),
            curl_easy_setopt(easy.raw(), curl_sys::CURLOPT_OPENSOCKETDATA, dialer),
            curl_easy_setopt(easy.raw(), CURLOPT_RESOLVER_START_FUNCTION, lookup),
            curl_easy_setopt(easy.raw(), CURLOPT_RESOLVER_START_DATA, dialer),
            curl_easy_setopt(easy.raw(), CURLOPT_PREREQFUNCTION, send),
            curl_easy_setopt(easy.raw(), CURLOPT_PREREQDATA, dialer),
        ]
    };
    codes
        .into_iter()
        .find(|&code| code != curl_sys::CURLE_OK)
        .map_or(Ok(()), |code| Err(curl::Error::new(code)))
}

extern "C" fn lookup_started<D: Dialer>(_: *mut c_void, _: *mut c_void, dialer: *mut D) -> c_int {
    // SAFETY: see `guard_sockets`.
    c_int::from(!unsafe { (*dialer).may_look_up() })
}

extern "C" fn about_to_send<D: Dialer>(
    dialer: *mut D,
    _: *mut c_char,
    _: *mut c_char,
    _: c_int,
    _: c_int,
) -> c_int {
    // SAFETY: see `guard_sockets`.
    c_int::from(!unsafe { (*dialer).may_send() })
}

extern "C" fn open_socket<D: Dialer>(
    dialer: *mut D,
    _: curlsocktype,
    to: *mut curl_sockaddr,
) -> curl_socket_t {
    // SAFETY: see `guard_sockets`. `addr` is the start of an address of the stated family.
    let (dialer, address, to) = unsafe {
        let raw = &raw const (*to).addr;
        let address: IpAddr = match (*to).family {
            libc::AF_INET => {
                Ipv4Addr::from(u32::from_be(raw.cast::<libc::sockaddr_in>().read_unaligned().sin_addr.s_addr))
                    .into()
            }
            libc::AF_INET6 => raw.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into(),
            _ => return CURL_SOCKET_BAD,
        };
        (&mut *dialer, address, &*to)
    };
    if !dialer.may_dial(address) {
        return CURL_SOCKET_BAD;
    }
    Socket::new(to.family.into(), to.socktype.into(), Some(to.protocol.into()))
        .map_or(CURL_SOCKET_BAD, IntoRawFd::into_raw_fd)
}

/// Stops this handle trusting the system's directory of certificates.
pub fn forget_ca_directory<H>(easy: &mut Easy2<H>) {
    // SAFETY: null is how a string option is unset.
    unsafe { curl_easy_setopt(easy.raw(), curl_sys::CURLOPT_CAPATH, ptr::null::<c_char>()) };
}

/// Does what libcurl's socket callback asks; no interest means "stop watching".
pub fn watch(poller: &Poller, socket: RawFd, interest: Option<Event>) -> io::Result<()> {
    // SAFETY: libcurl names only sockets that are open, and has us stop watching one before it closes it.
    unsafe {
        let borrowed = BorrowedFd::borrow_raw(socket);
        let Some(interest) = interest else { return poller.delete(borrowed) };
        poller
            .add_with_mode(socket, interest, PollMode::Level)
            .or_else(|_| poller.modify_with_mode(borrowed, interest, PollMode::Level))
    }
}

/// Runs `work` with every signal blocked. A thread inherits its creator's mask, so a resolver thread that
/// libcurl starts meanwhile can never run one of the host process's handlers.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is the one that pthread_sigmask filled in.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
        }
    }
    let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: both sets are valid for writing, and all zeroes is a valid set.
    let _restore = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
        Restore(before.assume_init())
    };
    work()
}

/// Has this process keep a few megabytes of what it frees. libcurl allocates each transfer's buffers and frees them at
/// its end, and glibc would return a batch's to the kernel, only to fault them in again for the next batch.
pub fn keep_freed_memory() {
    // SAFETY: no preconditions. Setting one threshold stops glibc adjusting the other, so both are set.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
    }
}

fn descriptor_limit() -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: 1024, rlim_max: 1024 };
    // SAFETY: the pointer is valid, and a failure leaves the value as it was.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit
}

/// Raises this process's soft limit on descriptors as far as it may, and returns the limit.
pub fn raise_descriptor_limit() -> usize {
    const AMPLE: libc::rlim_t = 1 << 20;
    let limit = descriptor_limit();
    let raised = libc::rlimit { rlim_cur: limit.rlim_max.min(AMPLE).max(limit.rlim_cur), ..limit };
    // SAFETY: the pointer is valid.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) };
    descriptor_limit().rlim_cur.min(AMPLE) as usize
}

/// Whether another descriptor would be one of the last few, which the host needs even to wait. The kernel
/// gives out the lowest free number, so a probe's number tells.
pub fn descriptors_are_short() -> bool {
    const LEFT_FOR_HOST: libc::rlim_t = 32;
    match Socket::new(Domain::UNIX, Type::STREAM, None) {
        Ok(probe) => probe.as_raw_fd() as libc::rlim_t + LEFT_FOR_HOST >= descriptor_limit().rlim_cur,
        Err(error) => matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)),
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    fn blocks_sigterm() -> bool {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
        u64::from_str_radix(mask.trim(), 16).unwrap() >> (libc::SIGTERM - 1) & 1 == 1
    }

    #[test]
    fn a_thread_started_without_signals_stays_deaf_and_its_creator_does_not() {
        assert!(super::without_signals(|| std::thread::spawn(blocks_sigterm)).join().unwrap());
        assert!(!blocks_sigterm());
    }
}
