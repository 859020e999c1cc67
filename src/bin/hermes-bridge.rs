fn main() -> std::process::ExitCode {
    hermesd::bridge_main()
}
