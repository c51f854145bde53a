//! Gives the library the reference's soname, so that the loader takes it in the reference's place.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libucc.so.1");
    println!("cargo::rerun-if-changed=build.rs");
}
