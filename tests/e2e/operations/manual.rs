//! hermesd(8) has every flag and metric, and the packaged config is one that works.

use crate::support::*;

const MANUAL: &str = include_str!("../../../man/hermesd.8");
const PACKAGED_CONFIG: &str = include_str!("../../../packaging/hermesd.yaml");

#[test]
fn the_manual_has_every_flag() {
    let help = run(Home::new().command(HERMESD).arg("--help")).text();
    let flags: Vec<_> = help.split([' ', ',', '\n']).filter_map(|word| word.strip_prefix('-')).collect();
    assert!(flags.contains(&"-config"), "{help}");
    for flag in flags {
        let is_item = |line: &str| line.starts_with(".It Fl") && line.split(' ').any(|word| word == flag);
        assert!(MANUAL.lines().any(is_item), "hermesd(8) lacks -{flag}");
    }
}

#[test]
fn the_manual_has_every_metric() {
    let page = Home::new().start().control("GET", "/metrics").send().expect(200).text();
    let types = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let metrics: Vec<_> = types.collect();
    assert!(metrics.contains(&"hermesd_calls_total"), "{page}");
    assert_mentions(MANUAL, &metrics);
}

#[test]
fn the_packaged_config_works_as_it_is_and_with_its_examples_turned_on() {
    let home = Home::new();
    home.write("hermesd.yaml", PACKAGED_CONFIG);
    assert_eq!(home.ctl(&["check"]).ok().stderr, "");
    home.start().wait_state("host", "ready");

    let is_prose = |line: &&str| {
        line.trim_start().strip_prefix("# ").is_some_and(|text| text.starts_with(char::is_uppercase))
    };
    let examples = PACKAGED_CONFIG.lines().filter(|line| !is_prose(line));
    let turned_on: String = examples
        .map(|line| line.replacen("  # ", "  ", usize::from(line.starts_with("  # "))) + "\n")
        .collect();
    // Stand-ins, so that `check` finds the commands.
    home.write_program(".local/bin/uvx", "exit 1");
    home.write_program(".local/bin/npx", "exit 1");
    home.write(".env", "TRACKER_TOKEN=t\n");
    home.write("hermesd.yaml", turned_on);
    let checked = home.ctl(&["check"]).ok();
    assert_mentions(&checked.stdout, &["3 servers"]);
    assert_eq!(checked.stderr, "");
}
