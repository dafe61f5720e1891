//! Sections at chosen addresses, memory managers, resolvers and listeners.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use farjit::{
    Error, Input, Jit, Listener, LoadedModule, MemoryManager, ModuleState, RemoteAddr, Result, Section, Tier,
};

use crate::kit::{compiled, eventually};

const GIB: u64 = 1 << 30;
const TEXT: RemoteAddr = RemoteAddr(0x2000_0000_0000);
const READ_ONLY: RemoteAddr = RemoteAddr(TEXT.0 + 5 * GIB);
const DATA: RemoteAddr = RemoteAddr(TEXT.0 + 10 * GIB);
const ZEROED: RemoteAddr = RemoteAddr(TEXT.0 - 5 * GIB);
const FAR_APART: [(&str, RemoteAddr, &str); 4] =
    [(".text", TEXT, "r-xp"), (".rodata", READ_ONLY, "r--p"), (".data", DATA, "rw-p"), (".bss", ZEROED, "rw-p")];

/// Uses every section, a library, another module, a thread-local, a jump table and a constructor.
const MIXED: &str = r#"
int atoi(const char *), outside(int), missing(void);
extern int outside_data;
static const char *const numbers[] = {"100", "200", "300"};
int weight = 7, *pointer = &weight, calls;
static __thread int own = 1000;
static int started;
__attribute__((constructor)) static void start(void) { started = outside(0) + 9999; }
__attribute__((noinline)) static int pick(int n) {
    switch (n) { case 0: return atoi("4"); case 1: return outside(1); case 2: return calls; case 3: return missing();
                 case 4: return weight; case 5: return own; default: return 0; }
}
int mixed(int n) { calls++; return atoi(numbers[n]) + *pointer + pick(n) + own++ + started + outside_data; }
"#;
const OUTSIDE: &str = "
@outside_data = global i32 100000
define i32 @outside(i32 %n) {
  %next = add i32 %n, 1
  ret i32 %next
}";
const MIXED_RESULTS: [i32; 3] = [111_111, 111_210, 111_312];

/// The permissions of the executor's mapping that starts at `address`.
fn permissions(jit: &Jit, address: RemoteAddr) -> Option<String> {
    let pid = jit.function::<(), i32>("getpid").unwrap().call(()).unwrap();
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let line = maps.lines().find(|line| line.starts_with(&format!("{:x}-", address.0)))?;
    line.split(' ').nth(1).map(str::to_owned)
}

fn runs_far_apart_through_a_lazy_callback(jit: &Jit, input: Input) {
    jit.add_ir("outside.ll", OUTSIDE).unwrap();
    let module = jit.add(input).unwrap();
    assert_eq!(jit.load(&module).unwrap().len(), FAR_APART.len());
    for (section, address, _) in FAR_APART {
        jit.map_section_address(&module, section, address).unwrap();
    }
    let callback = jit.reserve_callback().unwrap();
    jit.set_action(&callback, |jit| Ok(jit.lookup("mixed")?.address())).unwrap();
    let lazy = jit.add_absolute("lazy", callback.address()).unwrap();
    let function = jit.function::<(i32,), i32>("lazy").unwrap();
    assert_eq!(jit.module_state(&module).unwrap(), ModuleState::Loaded);
    assert_eq!([0, 1, 2].map(|n| function.call((n,)).unwrap()), MIXED_RESULTS);

    let sections = jit.sections(&module).unwrap();
    for ((name, address, expected), section) in FAR_APART.into_iter().zip(&sections) {
        assert_eq!((&*section.name, section.address), (name, Some(address)));
        assert_eq!(permissions(jit, address).as_deref(), Some(expected), "{name}");
    }
    for (name, section) in [("mixed", 0), ("weight", 2), ("calls", 3)] {
        let offset = jit.lookup(name).unwrap().address().0.wrapping_sub(FAR_APART[section].1.0);
        assert!(offset < sections[section].size, "{name}");
    }
    jit.remove_all(&[lazy, module]).unwrap();
    eventually(|| FAR_APART.iter().all(|&(_, address, _)| permissions(jit, address).is_none()));
}

#[test]
fn ir_runs_with_its_sections_over_four_gib_apart() {
    let ir = compiled("mixed.c", MIXED, &["-O1", "-emit-llvm"]);
    for tier in [Tier::Auto, Tier::Baseline] {
        let jit = Jit::builder().tier(tier).build().unwrap();
        runs_far_apart_through_a_lazy_callback(&jit, Input::new("mixed.bc", ir.clone()));
    }
}

#[test]
fn an_object_runs_with_its_sections_over_four_gib_apart() {
    let object =
        compiled("mixed.c", MIXED, &["-O1", "-fPIC", "-mcmodel=large", "-mlarge-data-threshold=0", "-Dmissing=rand"]);
    runs_far_apart_through_a_lazy_callback(&Jit::new().unwrap(), Input::new("mixed.o", object));
}

#[test]
fn an_ordinary_object_can_move_as_a_whole_but_not_apart() {
    let object = compiled("mixed.c", MIXED, &["-O1", "-fPIC"]);
    let run = |gap: u64| {
        let jit = Jit::new()?;
        jit.add_ir("outside.ll", OUTSIDE)?;
        let module = jit.add_object("mixed.o", object.clone())?;
        for (index, section) in (0..).zip(jit.load(&module)?) {
            jit.map_section_address(&module, &section.name, TEXT.offset(index * gap))?;
        }
        jit.function::<(i32,), i32>("mixed")?.call((0,))
    };
    assert_eq!(run(1 << 20).unwrap(), MIXED_RESULTS[0]);
    assert!(run(5 * GIB).unwrap_err().to_string().contains("cannot reach"));
}

#[test]
fn exceptions_pass_through_code_at_a_chosen_address() {
    let source = r#"
        struct Guard { int *count; ~Guard() { ++*count; } };
        __attribute__((noinline)) static void fail(int *count, int n) { Guard guard{count}; throw n; }
        extern "C" int catches(int n) { int count = 0; try { fail(&count, n); } catch (int thrown) { return thrown + count; } return 0; }"#;
    let jit = Jit::new().unwrap();
    for flags in [&["-emit-llvm"][..], &["-fPIC"]] {
        let module = jit.add(Input::new("catches", compiled("catches.cpp", source, flags))).unwrap();
        for (index, section) in (0..).zip(jit.load(&module).unwrap()) {
            jit.map_section_address(&module, &section.name, TEXT.offset(index << 20)).unwrap();
        }
        assert_eq!(jit.function::<(i32,), i32>("catches").unwrap().call((41,)).unwrap(), 42);
        jit.remove(&module).unwrap();
    }
}

#[test]
fn steps_out_of_order_and_bad_addresses_are_errors() {
    let jit = Jit::new().unwrap();
    let module = jit.add_ir("outside.ll", OUTSIDE).unwrap();
    let map = |section, address| jit.map_section_address(&module, section, address);
    assert!(matches!(map(".text", TEXT), Err(Error::Misuse(_))));
    jit.load(&module).unwrap();
    assert!(matches!(jit.load(&module), Err(Error::Misuse(_))));

    let in_use = RemoteAddr(jit.lookup("getpid").unwrap().address().0 & !4095);
    for address in [TEXT.offset(8), RemoteAddr(0), RemoteAddr(!4095), RemoteAddr(1 << 63), in_use] {
        assert!(map(".text", address).is_err(), "{address:?}");
    }
    assert!(map(".bss", ZEROED).is_err() && map(".other", ZEROED).is_err());
    map(".text", DATA).unwrap();
    assert!(map(".data", DATA).is_err());
    map(".text", TEXT).unwrap();
    assert_eq!(permissions(&jit, DATA), None);

    jit.finalize_all().unwrap();
    assert!(matches!(map(".data", DATA), Err(Error::Misuse(_))));
    assert_eq!(jit.lookup("outside").unwrap().address(), TEXT);
    jit.remove(&module).unwrap();
    assert!(matches!(jit.load(&module), Err(Error::Stale)));

    let unfinished = jit.add_ir("outside.ll", OUTSIDE).unwrap();
    jit.load(&unfinished).unwrap();
    jit.map_section_address(&unfinished, ".text", TEXT).unwrap();
    jit.remove(&unfinished).unwrap();
    assert_eq!(permissions(&jit, TEXT), None);
}

/// Puts each section a gigabyte after the last, and logs all that it hears.
#[derive(Default)]
struct Client {
    count: AtomicU64,
    log: Mutex<Vec<String>>,
}

impl Client {
    fn note(&self, line: String) {
        self.log.lock().unwrap().push(line);
    }

    fn heard(&self) -> Vec<String> {
        std::mem::take(&mut self.log.lock().unwrap())
    }
}

impl MemoryManager for Client {
    fn allocate(&self, module: &str, section: &Section) -> Result<Option<RemoteAddr>> {
        self.note(format!("allocate {module} {}", section.name));
        Ok(Some(TEXT.offset(GIB * self.count.fetch_add(1, Ordering::Relaxed))))
    }

    fn release(&self, section: &Section) {
        self.note(format!("release {:?}", section.address.unwrap()));
    }
}

impl Listener for Client {
    fn loaded(&self, module: &LoadedModule) {
        let sections: Vec<_> = module.sections.iter().map(|section| &*section.name).collect();
        self.note(format!("loaded {} {sections:?} {}", module.name, module.object.is_some()));
    }

    fn freeing(&self, module: &LoadedModule) {
        self.note(format!("freeing {}", module.name));
    }
}

#[test]
fn a_memory_manager_places_each_module_when_it_is_needed() {
    let (jit, client) = (Jit::new().unwrap(), Arc::new(Client::default()));
    jit.set_memory_manager(client.clone());
    jit.add_ir("unused.ll", "define void @unused() { ret void }").unwrap();
    let outside = jit.add_ir("outside.ll", OUTSIDE).unwrap();
    let user = "declare i32 @outside(i32)\ndefine i32 @user() {\n %n = call i32 @outside(i32 1)\n ret i32 %n\n}";
    let user = jit.add_ir("user.ll", user).unwrap();
    assert!(client.heard().is_empty());
    assert_eq!(jit.function::<(), i32>("user").unwrap().call(()).unwrap(), 2);
    assert_eq!(client.heard(), ["allocate outside.ll .text", "allocate outside.ll .data", "allocate user.ll .text"]);
    assert_eq!(jit.lookup("outside_data").unwrap().address(), TEXT.offset(GIB));
    jit.remove(&user).unwrap();
    jit.remove(&outside).unwrap();
    assert_eq!(client.heard(), ["release 0x200080000000", "release 0x200000000000", "release 0x200040000000"]);
}

#[test]
fn a_listener_hears_of_loading_and_freeing_until_it_is_removed() {
    let (jit, [staying, leaving]) = (Jit::new().unwrap(), [(); 2].map(|()| Arc::new(Client::default())));
    jit.add_listener(staying.clone());
    jit.add_listener(leaving.clone());
    jit.add_ir("outside.ll", OUTSIDE).unwrap();
    let object = jit.add_object("jump.o", compiled("jump.s", ".globl jump\njump: jmp outside", &[])).unwrap();
    assert!(staying.heard().is_empty());
    jit.finalize(&object).unwrap();
    assert_eq!(staying.heard(), ["loaded outside.ll [] false", r#"loaded jump.o [".text"] true"#]);
    assert!(jit.remove_listener(&leaving) && !jit.remove_listener(&leaving));
    jit.remove(&object).unwrap();
    assert_eq!(staying.heard(), ["freeing jump.o"]);
    drop(jit);
    assert_eq!((staying.heard(), leaving.heard().len()), (vec!["freeing outside.ll".to_owned()], 2));
}

#[test]
fn a_resolver_comes_after_modules_and_before_libraries() {
    let jit = Jit::new().unwrap();
    jit.add_ir("outside.ll", OUTSIDE).unwrap();
    jit.set_resolver(|jit, name| match name {
        "abs" => Ok(Some(jit.lookup("outside")?.address())),
        "generated" => jit.add_ir("generated.ll", "define i32 @generated(i32 %n) { ret i32 1000 }").map(|_| None),
        "outside" | "forbidden" => Err(Error::NotFound("a permit".into())),
        _ => Ok(None),
    });
    let source = "int abs(int), generated(int), outside(int), toupper(int);
                  int all(void) { return abs(-11) + generated(0) + outside(0) + toupper('a'); }";
    jit.add_object("all.o", compiled("all.c", source, &["-fno-builtin"])).unwrap();
    assert_eq!(jit.function::<(), i32>("all").unwrap().call(()).unwrap(), -10 + 1000 + 1 + 65);
    assert_eq!(jit.lookup("abs").unwrap().address(), jit.lookup("outside").unwrap().address());
    assert!(matches!(jit.lookup("forbidden"), Err(Error::NotFound(name)) if name == "a permit"));
}

#[test]
fn sections_that_take_no_memory_are_kept_on_request_and_relocated() {
    let assembly = r#"
        .globl peek
        peek: mov (%rdi), %rax; ret
        .section .strings,""
        .asciz "first"
        second: .asciz "second"
        .section .index,""
        .quad peek, second"#;
    let (jit, object) = (Jit::new().unwrap(), compiled("notes.s", assembly, &[]));
    for keeps in [false, true] {
        jit.keep_all_sections(keeps);
        let module = jit.add_object("notes.o", object.clone()).unwrap();
        let peek = jit.function::<(u64,), u64>("peek").unwrap();
        let sections = jit.sections(&module).unwrap();
        let index = sections.iter().find(|section| section.name == ".index").and_then(|section| section.address);
        let words = index.map(|index| [0, 8].map(|offset| peek.call((index.0 + offset,)).unwrap()));
        assert_eq!(words, keeps.then_some([jit.lookup("peek").unwrap().address().0, 6]));
        jit.remove(&module).unwrap();
    }
}

#[test]
fn a_resolver_that_has_panicked_is_asked_again() {
    let (jit, asked) = (Jit::new().unwrap(), AtomicU64::new(0));
    jit.set_resolver(move |_, _| {
        assert_ne!(asked.fetch_add(1, Ordering::Relaxed), 0, "on purpose");
        Ok(Some(TEXT))
    });
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| jit.lookup("name"))).is_err());
    assert_eq!(jit.lookup("name").unwrap().address(), TEXT);
}
