//! What the tools make of long, unprintable or absurd contents of a file.

use serde_json::{Value, json};

use crate::{Shell, assert_shows};

/// It retitles and clears a terminal, and holds markup and what XML forbids.
const UNPRINTABLE: &str = "a\u{1b}]0;title\u{7}\u{9b}2J\u{202e}\u{ffff}<script>&b";

#[track_caller]
fn assert_is_plain(text: &str) {
    let is_plain = |c: char| c == '\n' || c == 'µ' || c == ' ' || c.is_ascii_graphic();
    assert!(text.chars().all(is_plain), "{text:?}");
}

/// Writes `odd.json`: a real run, with `fields` changed.
fn write_run(shell: &Shell, fields: &[(&str, Value)]) {
    let mut row = shell.rows("plenum perftest --ranks 1 -b 8 -e 8 -n 1 -w 0").remove(0);
    fields.iter().for_each(|(name, value)| row[name] = value.clone());
    let run = json!({ "format": "plenum-perftest", "version": 1, "rows": [row] });
    shell.write("odd.json", &run.to_string());
}

#[test]
fn the_text_of_a_saved_run_is_escaped_and_cut() {
    let Some(shell) = Shell::new() else { return };
    let text = format!("{UNPRINTABLE}\nforged{}", "x".repeat(70_000));
    for field in ["collective", "memory", "datatype", "op", "transport", "algorithm"] {
        write_run(&shell, &[(field, json!(text))]);
        let before = if field == "collective" { "odd.json" } else { "rows.json" };
        let shown = shell.out(&format!("plenum compare {before} odd.json --chart odd.svg 2>&1"));
        assert_shows(&shown, r"a\u{1b}]0;title");
        assert!(shown.len() < 3000 && !shown.contains("\nforged"), "{shown}");
        let chart = shell.read("odd.svg");
        assert!(chart.len() < 50_000 && !chart.contains("<script"), "{chart}");
        assert_is_plain(&(shown + &chart));
    }
    write_run(&shell, &[("ranks", json!(text))]);
    let refusal = shell.run("plenum compare odd.json odd.json").err;
    assert!(refusal.contains("cannot read odd.json") && refusal.len() < 3000, "{refusal}");
    assert_is_plain(&refusal);
}

#[test]
fn a_figure_that_no_run_can_have_is_refused_and_any_other_is_drawn() {
    let Some(shell) = Shell::new() else { return };
    let compare = "plenum compare odd.json odd.json --chart odd.svg";
    for (field, value) in
        [("avg_gb_per_s", 1.7e308), ("min_gb_per_s", -1e300), ("median_us", 1e300)]
    {
        write_run(&shell, &[(field, json!(value))]);
        shell.refuses(compare, 1, &format!("row 1: {field} is {value:e}"));
    }
    for (value, bytes) in [(0.0, 1), (5e-324, 3), (1e15, u64::MAX)] {
        let value = json!(value);
        write_run(
            &shell,
            &[("avg_gb_per_s", value.clone()), ("median_us", value), ("bytes", json!(bytes))],
        );
        assert_shows(&shell.out(compare), "speed-ups: 1.00x");
    }
}

#[test]
fn a_run_that_a_spreadsheet_has_saved_reads_the_same() {
    let Some(shell) = Shell::new() else { return };
    shell.out("plenum perftest --ranks 1 -b 8 -e 16 -n 1 -w 0 --csv run.csv");
    let run = shell.read("run.csv");
    let empty_row = ",".repeat(run.lines().next().unwrap().matches(',').count());
    let saved = run.replace("true", "TRUE").replace("false", "FALSE").replace(',', ", ");
    shell.write("saved.csv", &format!("\u{feff}{saved}{empty_row}\n").replace('\n', "\r\n"));
    assert_eq!(
        shell.out("plenum compare run.csv saved.csv"),
        shell.out("plenum compare run.csv run.csv")
    );
    shell.write("saved.csv", &run.replace(',', ";"));
    shell.refuses("plenum compare run.csv saved.csv", 1, "expected commas between its columns");
}

#[test]
fn the_text_of_a_settings_file_is_escaped() {
    let Some(shell) = Shell::new() else { return };
    let long = "x".repeat(70_000);
    let lines = [
        format!("UCC_COMPONENT_PATH={UNPRINTABLE}:/{long}"),
        format!("UCC_LOG_FILE=/no/such/{UNPRINTABLE}"),
        format!("UCC_TL_{long}_RADIX=3\n{UNPRINTABLE}=1\nUCC_TUNE={UNPRINTABLE}\n[{UNPRINTABLE}]"),
    ];
    shell.write("ucc.conf", &lines.join("\n"));
    for command in ["plenum info", "ucc_info -caf"] {
        let shown = shell.out(&format!("{command} 2>&1"));
        assert_shows(&shown, &format!("<script>&b:/{long}"));
        assert_is_plain(&shown);
    }
}
