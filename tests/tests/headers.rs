//! Our headers against the reference's: the same names, values, layouts and prototypes.

use plenum_tests::{Install, has_program, in_repository, output_of};
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

#[test]
fn each_header_is_valid_c99_and_cpp11_on_its_own() {
    if !has_program("c++") {
        return;
    }
    for header in fs::read_dir(in_repository("capi/include/ucc/api")).unwrap() {
        let header = header.unwrap().path();
        for (language, standard) in [("c", "-std=c99"), ("c++", "-std=c++11")] {
            output_of(
                Command::new("cc")
                    .args(["-x", language, standard, "-fsyntax-only", "-pedantic-errors"])
                    .args(["-Wall", "-Wextra", "-Werror", "-include", "stddef.h", "-I"])
                    .args([&in_repository("capi/include"), &header]),
            );
        }
    }
}

#[test]
fn headers_match_the_reference() {
    let Some(reference) = Install::reference().filter(|_| has_program("c++")) else { return };
    let (ours, theirs) = (probe(&in_repository("capi/include")), probe(&reference.headers()));
    assert!(theirs.len() > 400, "the probe saw only {theirs:#?}");
    let only_ours: Vec<_> = ours.difference(&theirs).collect();
    let only_theirs: Vec<_> = theirs.difference(&ours).collect();
    assert_eq!(only_ours, only_theirs);
}

/// Every name in the headers under `include`, and one line for each fact about it.
fn probe(include: &Path) -> BTreeSet<String> {
    let compiler = |name| {
        let mut command = Command::new(name);
        command.arg("-I").arg(include);
        command
    };
    let text =
        output_of(compiler("cc").args(["-E", "-P", "-dD"]).arg(include.join("ucc/api/ucc.h")));
    let names = public_names(&text);

    let folder = tempfile::tempdir().unwrap();
    let probes: String = names.iter().filter_map(|name| probe_line(name, &text)).collect();
    fs::write(folder.path().join("names.inc"), probes).unwrap();
    let source = in_repository("tests/c/probe/probe.cc");
    output_of(compiler("c++").args(["-std=c++11", "-I."]).arg(source).current_dir(&folder));
    let facts = output_of(&mut Command::new(folder.path().join("a.out")));
    facts.lines().chain(names).map(Into::into).collect()
}

fn public_names(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("ucc_") || word.starts_with("UCC_"))
        .filter(|word| !word.ends_with("_H_")) // include guards
        .collect()
}

/// Tags need no line, and the probe itself tries the macros that take arguments.
fn probe_line(name: &str, text: &str) -> Option<String> {
    let takes_arguments = text.contains(&format!("{name}("));
    let kind = match name.starts_with("UCC_") {
        true if takes_arguments || name == "UCC_GIT_REVISION" => return None,
        true => "CONSTANT",
        false if takes_arguments => "FUNCTION",
        false if name.ends_with("_t") || name.ends_with("_h") => "TYPE",
        false => return None,
    };
    Some(format!("{kind}({name});\n"))
}
