//! A build of Tidegate for the tests, with one plugin type for each part of the API.

mod released;
mod types;

fn main() -> std::process::ExitCode {
    let registry = tidegate::builtin_plugins()
        .register(released::ReleasedType)
        .register(types::AskType)
        .register(types::CannedType)
        .register(types::ChooseType)
        .register(types::FaultyType)
        .register(types::ShoutType);
    tidegate::main(registry)
}
