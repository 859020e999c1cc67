//! Name resolution in a statically linked program.

/// Keeps a static glibc from loading the host's NSS modules, which belong to another glibc and can
/// crash ours. Names then come from `/etc/hosts` and DNS. Call it before each lookup.
pub fn use_builtin_resolvers() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        static CONFIGURED: std::sync::Once = std::sync::Once::new();
        // SAFETY: both arguments are C strings that live for ever, and no lookup runs meanwhile.
        CONFIGURED.call_once(|| unsafe {
            __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr());
        });
    }
}
