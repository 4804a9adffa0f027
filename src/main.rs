fn main() -> std::process::ExitCode {
    tmpl::main()
}
