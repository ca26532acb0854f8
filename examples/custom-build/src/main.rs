//! Tidegate with all of its own plugin types, and one more.

mod read_only;

fn main() -> std::process::ExitCode {
    tidegate::main(tidegate::builtin_plugins().register(read_only::ReadOnlyType))
}
