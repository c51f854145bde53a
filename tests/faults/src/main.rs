//! One rank of a job that the tests start. The first argument names the part that it plays.

mod ranks;

use std::{env, io::Write, process};

fn main() {
    // Unwinding would free buffers that other collectives still use.
    std::panic::set_hook(Box::new(|panic| {
        let _ = std::io::stderr().write_all(format!("{panic}\n").as_bytes());
        process::exit(101);
    }));
    let words: Vec<_> = env::args().skip(1).collect();
    match ranks::play(&Vec::from_iter(words.iter().map(String::as_str))) {
        Ok(()) => println!("finished"),
        Err(error) => println!("failed {:?} {error}", error.kind()),
    }
}
