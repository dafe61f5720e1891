//! Hosts a stranger's code: calls it, and then outlives it crashing, spinning and opening a file.

use std::time::Duration;

use farjit::{Caller, Plugin, PluginError, PluginLimits, RemoteAddr};

/// What a plugin's author would make with `clang -S -emit-llvm`.
const PLUGIN: &str = r#"
    @vowels = constant [6 x i8] c"aeiou\00"
    @news = constant [9 x i8] c"counting\00"
    @path = constant [11 x i8] c"secret.txt\00"

    declare void @say(ptr)
    declare ptr @strpbrk(ptr, ptr)
    declare i32 @open(ptr, i32, ...)

    define i32 @count_vowels(ptr %text) {
    start:
        call void @say(ptr @news)
        br label %search
    search:
        %from = phi ptr [ %text, %start ], [ %after, %search ]
        %count = phi i32 [ 0, %start ], [ %more, %search ]
        %found = call ptr @strpbrk(ptr %from, ptr @vowels)
        %after = getelementptr i8, ptr %found, i64 1
        %more = add i32 %count, 1
        %none = icmp eq ptr %found, null
        br i1 %none, label %done, label %search
    done:
        ret i32 %count
    }

    define void @crash() {
        store volatile i32 1, ptr null
        ret void
    }

    define void @spin() {
        br label %again
    again:
        br label %again
    }

    define void @open_file() {
        call i32 (ptr, i32, ...) @open(ptr @path, i32 0)
        ret void
    }
"#;

fn count_vowels(plugin: &Plugin, text: &str) -> Result<i32, PluginError> {
    let text = plugin.share_str(text)?;
    plugin.function::<RemoteAddr, i32>("count_vowels")?.call(text.address())
}

fn main() -> Result<(), PluginError> {
    let say = |caller: &Caller, text: RemoteAddr| caller.read_string(text).map(|text| println!("plugin says: {text}"));
    let limits = PluginLimits { call_time: Duration::from_secs(1), ..PluginLimits::default() };
    let mut plugin = Plugin::builder().limits(limits).host("say", say).load_bytes("plugin.ll", PLUGIN)?;
    println!("good: {} vowels", count_vowels(&plugin, "education")?);

    for (behaviour, function) in [("crashes", "crash"), ("spins", "spin"), ("opens a file", "open_file")] {
        if let Err(error) = plugin.function::<(), ()>(function)?.call(()) {
            println!("{behaviour}: {error}");
            plugin = plugin.fresh()?;
        }
    }
    println!("good again: {} vowels", count_vowels(&plugin, "education")?);
    Ok(())
}
