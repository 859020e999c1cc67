//! The daemon as a container's first process, in namespaces that `unshare` makes.

use std::fs;

use crate::support::*;

fn children(pid: u32) -> Vec<u32> {
    let is_child = |candidate: &u32| {
        let status = fs::read_to_string(format!("/proc/{candidate}/status"));
        status.is_ok_and(|status| status.contains(&format!("\nPPid:\t{pid}\n")))
    };
    let folders = fs::read_dir("/proc").unwrap().flatten();
    folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok()).filter(is_child).collect()
}

#[test]
fn as_pid_1_it_reaps_orphans_forwards_signals_and_passes_on_the_status() {
    let home = Home::new();
    home.add("a", Script::new());
    let namespaces = ["--user", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"];
    // An entry point that leaves a child behind, of which the daemon knows nothing.
    let entry_point = ["sh", "-c", "sleep 600 & exec \"$0\"", HERMESD];
    home.start_with(home.command("unshare").args(namespaces).args(entry_point)).assert_answers("a");
    let init = children(home.pid())[0];
    let is_named = |pid: &u32, name| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap().trim() == name;
    let stranger =
        wait_for("the other child", || children(init).into_iter().find(|pid| is_named(pid, "sleep")));

    signal(stranger, "KILL");
    wait_until("it has been reaped", || !is_alive(stranger));
    signal(init, "TERM");
    assert!(home.wait_exit().success());

    home.write("hermesd.yaml", "mcp_servers: [");
    let alone = run(&mut home.command(HERMESD)).code;
    assert_ne!(alone, 0);
    run(home.command("unshare").args(namespaces).arg(HERMESD)).exits(alone);
}
