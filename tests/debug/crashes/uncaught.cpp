// report: signal 6 (SIGABRT)
// frame: ...
// frame: std::terminate() in
// frame: ...
// frame: void shapes::fail<int>(int) at program.cpp:9
// frame: main at program.cpp:14
namespace shapes {
template <class T> [[gnu::noinline]] void fail(T value) {
  throw value;
}
}

int main(int argc, char **) {
  shapes::fail(argc);
}
