use std::{env, fs, process::Command};

fn main() {
    let out = env::var("OUT_DIR").unwrap();
    let status = Command::new("tilery").args(["build", "tilery.toml", "-o", &out]).status();
    assert!(status.expect("`tilery` is not on the PATH").success());

    // After its first line, `kernels.d` names one input on each, with Make's escapes.
    let rule = fs::read_to_string(format!("{out}/kernels.d")).unwrap();
    for input in rule.lines().skip(1) {
        println!("cargo::rerun-if-changed={}", input.replace('\\', "").replace("$$", "$").trim());
    }
}
