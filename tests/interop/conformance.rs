//! Reading the official conformance suite's verdicts.

use std::fs;

use crate::peers::CONFORMANCE;

/// The scenarios that count for a revision, on its `server` or its `client` side.
pub fn scored_scenarios(revision: &str, side: &str) -> Vec<String> {
    let file = format!("node_modules/@modelcontextprotocol/conformance/requirements/{revision}.yaml");
    let requirements = fs::read_to_string(CONFORMANCE.folder().join(file)).unwrap();
    let section = requirements.lines().skip_while(|line| *line != format!("{side}:")).skip(1);
    let section = section.take_while(|line| !line.starts_with(char::is_alphabetic));
    section.filter_map(|line| line.trim().strip_prefix("- ")).map(str::to_owned).collect()
}

/// Fails unless the suite's summary shows, for each scenario, some passed checks and no failed one.
/// Returns how many checks passed in all.
#[track_caller]
pub fn passed_checks(output: &str, scenarios: &[impl AsRef<str>]) -> usize {
    let counts = |scenario: &str| {
        let (_, verdict) =
            output.lines().rev().find_map(|line| line.split_once(&format!(" {scenario}: ")))?;
        let mut numbers = verdict.split(' ').flat_map(str::parse::<usize>);
        numbers.next().zip(numbers.next())
    };
    let verdicts = scenarios.iter().map(|scenario| (scenario.as_ref(), counts(scenario.as_ref())));
    let (good, bad): (Vec<_>, Vec<_>) = verdicts.partition(|(_, counts)| matches!(counts, Some((1.., 0))));
    assert!(bad.is_empty(), "scenarios with their passed and failed checks: {bad:?}");
    good.iter().flat_map(|(_, counts)| counts).map(|(passed, _)| passed).sum()
}
