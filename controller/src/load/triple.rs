//! Whether a module was built for the executor's kind of machine.

/// A triple may leave out anything, but what it states of the CPU, the system and the pointer size must fit.
pub fn runs_on(triple: &str, target: &str) -> bool {
    let (parts, ours): (Vec<_>, Vec<_>) = (triple.split('-').collect(), target.split('-').collect());
    let is_unstated = |part: &str| matches!(part, "" | "unknown" | "none" | "elf" | "pc");
    let cpu = if parts[0] == "amd64" { "x86_64" } else { parts[0] };
    let system_fits =
        ours.get(2).is_some_and(|system| parts.contains(system)) || parts[1..].iter().all(|part| is_unstated(part));
    (cpu == ours[0] || is_unstated(cpu)) && system_fits && !triple.ends_with("x32")
}

#[cfg(test)]
mod tests {
    use super::runs_on;

    const TARGET: &str = "x86_64-unknown-linux-gnu";

    #[test]
    fn vendors_and_gaps_do_not_matter() {
        for triple in
            ["", "x86_64", "x86_64-linux", "x86_64-redhat-linux", "amd64-pc-linux-gnu", "x86_64-unknown-unknown"]
        {
            assert!(runs_on(triple, TARGET), "{triple}");
        }
    }

    #[test]
    fn other_cpus_systems_and_pointer_sizes_do() {
        for triple in ["i686-pc-linux-gnu", "wasm32", "x86_64-apple-macosx14.0.0", "x86_64-pc-linux-gnux32"] {
            assert!(!runs_on(triple, TARGET), "{triple}");
        }
    }
}
