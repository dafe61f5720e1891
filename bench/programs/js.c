/* Runs a script in QuickJS: classes, closures, maps, regular expressions, big integers and exceptions. */
#include "quickjs.h"
#include "work.h"
#include <stdio.h>

static const char script[] =
    "class Tree {\n"
    "  constructor(depth) { this.kids = depth ? [new Tree(depth - 1), new Tree(depth - 1)] : []; }\n"
    "  get size() { return this.kids.reduce((sum, kid) => sum + kid.size, 1); }\n"
    "}\n"
    "function* odd(limit) { for (let n = 1; n < limit; n += 2) yield n; }\n"
    "let total = 0;\n"
    "for (let round = 0; round < rounds; round++) {\n"
    "  const seen = new Map([...odd(200)].map(n => [`key${n * round % 97}`, n]));\n"
    "  const text = JSON.stringify([...seen].sort((a, b) => b[1] - a[1]));\n"
    "  total += text.match(/key\\d7/g)?.length ?? 0;\n"
    "  total += JSON.parse(text).length + new Tree(7).size + Number(3n ** 80n % 1009n);\n"
    "  for (let i = 0; i < 3000; i++) total = (total * 31 + i) % 1000003;\n"
    "  try { null.field; } catch { total++; }\n"
    "}\n"
    "total\n";

int main(void) {
  JSRuntime *runtime = JS_NewRuntime();
  JSContext *context = JS_NewContext(runtime);
  JSValue global = JS_GetGlobalObject(context);
  JS_SetPropertyStr(context, global, "rounds", JS_NewInt32(context, work(2, 2000)));
  JSValue total = JS_Eval(context, script, sizeof script - 1, "script", JS_EVAL_TYPE_GLOBAL);
  puts(JS_ToCString(context, JS_IsException(total) ? JS_GetException(context) : total));
  return JS_IsException(total);
}
