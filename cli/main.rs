//! The stock `tidegate` binary.

fn main() -> std::process::ExitCode {
    tidegate::main(tidegate::builtin_plugins())
}
