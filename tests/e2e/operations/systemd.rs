//! What the daemon tells a service manager. `packaging/test` runs it under the real one.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixStream};

use crate::support::*;

fn manager(home: &Home) -> UnixDatagram {
    home.set_env("NOTIFY_SOCKET", home.path("notify").display());
    UnixDatagram::bind(home.path("notify")).unwrap()
}

fn next(manager: &UnixDatagram) -> String {
    let mut message = [0; 256];
    manager.set_read_timeout(Some(DEADLINE)).unwrap();
    let length = manager.recv(&mut message).expect("a notification");
    String::from_utf8_lossy(&message[..length]).into_owned()
}

fn has_watchdog_thread(home: &Home) -> bool {
    let mut threads = fs::read_dir(format!("/proc/{}/task", home.pid())).unwrap().flatten();
    threads
        .any(|thread| fs::read_to_string(thread.path().join("comm")).is_ok_and(|name| name == "watchdog\n"))
}

#[test]
fn it_reports_being_ready_reloading_and_stopping() {
    let home = Home::new();
    let manager = manager(&home);
    home.add("slow", Script::new().at_startup([Step::gate("never")]));
    let daemon = Running::spawn(&mut home.command(HERMESD));
    assert_eq!(next(&manager), "READY=1");
    UnixStream::connect(home.mcp_socket()).expect("a ready daemon listens");

    let reload = || {
        signal(daemon.pid(), "HUP");
        let began = next(&manager).strip_prefix("RELOADING=1\nMONOTONIC_USEC=").map(str::parse::<u64>);
        assert_eq!(next(&manager), "READY=1");
        began.unwrap().unwrap()
    };
    let first = reload();
    // A reload that fails must end too, or the unit would stay "reloading".
    home.write("hermesd.yaml", "mcp_servers: [");
    assert!(0 < first && first < reload());
    assert!(!has_watchdog_thread(&home));

    signal(daemon.pid(), "TERM");
    assert_eq!(next(&manager), "STOPPING=1");
}

#[test]
fn the_watchdog_is_fed_through_an_abstract_socket() {
    let home = Home::new();
    let name = home.root().to_str().unwrap();
    let manager = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    home.set_env("NOTIFY_SOCKET", format!("@{name}")).set_env("WATCHDOG_USEC", 400_000).start();
    let meals = std::iter::repeat_with(|| next(&manager)).filter(|message| message != "READY=1");
    assert_eq!(meals.take(3).collect::<Vec<_>>(), ["WATCHDOG=1"; 3]);
    assert!(has_watchdog_thread(&home));
}

#[test]
fn a_manager_that_is_gone_costs_only_a_warning() {
    let home = Home::new();
    drop(manager(&home));
    home.add("a", Script::new());
    home.start().wait_log(&["cannot notify the service manager"]);
    home.assert_answers("a");
}
