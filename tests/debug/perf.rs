//! Profiles by the installed perf.

use crate::support::{FARJIT, Scratch, clang, finish};

trials![functions_of_modules_and_objects_are_named];

fn functions_of_modules_and_objects_are_named() {
    let spin = "{ for (long end = clock() + 150000; clock() < end;) for (volatile int i = 0; i < 100000; i = i + 1); }";
    let scratch = Scratch::new();
    scratch.write("b.cpp", &format!("#include <time.h>\nvoid in_object() {spin}"));
    let main = "int main() { shapes::in_module(0); in_object(); printf(\"%d\", getpid()); }";
    let includes = "#include <stdio.h>\n#include <time.h>\n#include <unistd.h>\nvoid in_object();";
    scratch.write("a.cpp", &format!("{includes}\nnamespace shapes {{ void in_module(int) {spin} }}\n{main}"));
    scratch.tool(&clang(), "-c -emit-llvm a.cpp").tool(&clang(), "-c b.cpp");
    let mut record = scratch.command("perf");
    record.args(["record", "--output=profile", "--no-buildid", "--no-buildid-cache", "-e", "cpu-clock:u", FARJIT]);
    let process = finish(record.args(["run", "--perf", "--extra-object=b.o", "a.bc"])).exits(0).stdout;
    let report =
        finish(scratch.command("perf").args(["report", "--input=profile", "--stdio", "--sort=symbol"])).exits(0).stdout;
    std::fs::remove_file(format!("/tmp/perf-{process}.map")).unwrap();
    assert!(report.contains("shapes::in_module(int)") && report.contains("in_object()"), "{report}");
}
