// Times one job with LLVM ORC's out-of-process executor, and prints the microseconds that each step took.
// src/bin/farjit-calls does the same jobs with farjit.
#include <chrono>
#include <csignal>
#include <cstdio>
#include <fcntl.h>
#include <llvm/AsmParser/Parser.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/ExecutionEngine/Orc/MemoryAccess.h>
#include <llvm/ExecutionEngine/Orc/SimpleRemoteEPC.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

using namespace llvm;
using namespace llvm::orc;
using namespace std::chrono_literals;
static ExitOnError check;

template <typename Step> static double microseconds(Step step) {
  auto start = std::chrono::steady_clock::now();
  step();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

template <typename Step> static double mean(int count, Step step) {
  step(count);
  return microseconds([&] { for (int i = 0; i < count; i++) step(i); }) / count;
}

static pid_t executor;

static std::unique_ptr<LLJIT> start_executor() {
  int to[2], from[2]; // pipes, as llvm-jitlink uses
  if (pipe(to) || pipe(from)) abort();
  fcntl(to[1], F_SETFD, FD_CLOEXEC), fcntl(from[0], F_SETFD, FD_CLOEXEC);
  std::string channel = "filedescs=" + std::to_string(to[0]) + "," + std::to_string(from[1]);
  if (!(executor = vfork())) execl(EXECUTOR, "llvm-jitlink-executor", channel.c_str(), nullptr), _exit(127);
  close(to[0]), close(from[1]);
  auto control = check(SimpleRemoteEPC::Create<FDSimpleRemoteEPCTransport>(
      std::make_unique<DynamicThreadPoolTaskDispatcher>(std::nullopt), SimpleRemoteEPC::Setup(), from[0], to[1]));
  return check(LLJITBuilder().setExecutorProcessControl(std::move(control)).create());
}

// The executor outlives the session. This ends it and waits until it has gone, as dropping a farjit::Jit does.
static void stop_executor(std::unique_ptr<LLJIT> jit) {
  jit.reset();
  kill(executor, SIGKILL);
  waitpid(executor, nullptr, 0);
}

static ThreadSafeModule parse(const std::string &text) {
  auto context = std::make_unique<LLVMContext>();
  SMDiagnostic error;
  auto module = parseAssemblyString(text, error, *context);
  if (!module) error.print("orc-calls", errs()), abort();
  return {std::move(module), std::move(context)};
}

static ThreadSafeModule adder(const std::string &name) {
  return parse("define i32 @" + name + "(i32 %x) {\n %y = add i32 %x, 1\n ret i32 %y\n}");
}

static void call(LLJIT &jit, ExecutorAddr function, int argument, int expected) {
  auto &control = jit.getExecutionSession().getExecutorProcessControl();
  if (check(control.runAsIntFunction(function, argument)) != expected) abort();
}

// A loop in the executor that counts up to its argument through a handler in this process.
static ExecutorAddr add_counter(LLJIT &jit) {
  auto &session = jit.getExecutionSession();
  auto &dispatch = session.getExecutorProcessControl().getJITDispatchInfo();
  check(jit.addIRModule(parse(formatv(R"(
    @tag = global i8 0
    define i32 @count(i32 %limit) {{
    start:
      %argument = alloca i32
      br label %loop
    loop:
      %i = phi i32 [0, %start], [%next, %loop]
      store i32 %i, ptr %argument
      %result = call {{i64, i64} inttoptr (i64 {0} to ptr)(i64 {1}, ptr @tag, ptr %argument, i64 4)
      %bytes = extractvalue {{i64, i64} %result, 0
      %next = trunc i64 %bytes to i32
      %more = icmp slt i32 %next, %limit
      br i1 %more, label %loop, label %end
    end:
      ret i32 %next
    })", dispatch.JITDispatchFunction.getValue(), dispatch.JITDispatchContext.getValue()))));
  ExecutionSession::JITDispatchHandlerAssociationMap handlers;
  handlers[session.intern("tag")] = ExecutionSession::wrapAsyncWithSPS<int32_t(int32_t)>(
      [](unique_function<void(int32_t)> answer, int32_t x) { answer(x + 1); });
  check(session.registerJITDispatchHandlers(jit.getMainJITDylib(), std::move(handlers)));
  return check(jit.lookup("count"));
}

static double run(StringRef job) {
  if (job == "start") return mean(50, [](int) { stop_executor(start_executor()); });
  if (job == "first-result") return mean(30, [](int i) {
    auto jit = start_executor();
    check(jit->addIRModule(adder("next")));
    call(*jit, check(jit->lookup("next")), i, i + 1);
    stop_executor(std::move(jit));
  });

  auto jit = start_executor();
  check(jit->addIRModule(adder("next")));
  auto next = check(jit->lookup("next"));
  if (job == "call") return mean(5000, [&](int i) { call(*jit, next, i, i + 1); });
  if (job == "idle") {
    std::vector<double> times;
    for (int i = 0; i < 31; i++) {
      std::this_thread::sleep_for(10ms);
      times.push_back(microseconds([&] { call(*jit, next, i, i + 1); }));
    }
    llvm::sort(times);
    return times[times.size() / 2];
  }
  if (job == "callback") {
    auto count = add_counter(*jit);
    return mean(1, [&](int) { call(*jit, count, 3000, 3000); }) / 3000;
  }
  if (job == "write") {
    check(jit->addIRModule(parse("@buffer = global [1048576 x i8] zeroinitializer")));
    auto buffer = check(jit->lookup("buffer"));
    std::vector<char> bytes(1 << 20, 1);
    auto &memory = jit->getExecutionSession().getExecutorProcessControl().getMemoryAccess();
    return mean(200, [&](int) { check(memory.writeBuffers({{buffer, bytes}})); });
  }
  if (job == "module") return mean(100, [&](int i) {
    auto tracker = jit->getMainJITDylib().createResourceTracker();
    std::string name = "f" + std::to_string(i);
    check(jit->addIRModule(tracker, adder(name)));
    call(*jit, check(jit->lookup(name)), i, i + 1);
    check(tracker->remove());
  });
  errs() << "there is no job `" << job << "`\n";
  exit(2);
}

int main(int argc, char **argv) {
  InitializeNativeTarget();
  InitializeNativeTargetAsmPrinter();
  std::printf("%f\n", run(argc == 2 ? argv[1] : ""));
}
