// What C++ adds: exceptions, virtual tables, comdats and guarded statics.
struct Shape {
  virtual ~Shape() {}
  virtual int sides() const = 0;
};
struct Named {
  virtual const char *name() { return "named"; }
  long id = 7;
};
struct Square : Shape, virtual Named {
  int sides() const override { return 4; }
  const char *name() override;
};
const char *Square::name() { return "square"; }

void work(Shape &);
template <class T> T twice(T value) { return value + value; }
template long twice(long);
inline int instances = twice(21);
thread_local Square mine;
int (Shape::*member)() const = &Shape::sides;

inline Square &only() {
  static Square square;
  return square;
}

bool attempt(Shape *shape) {
  try {
    Square local;
    work(local);
    if (!dynamic_cast<Named *>(shape)) throw instances;
  } catch (int code) {
    return code > (shape->*member)();
  } catch (const Shape &) {
    throw;
  }
  return mine.id == only().id;
}

void quiet() noexcept { work(*new Square[2]); }
