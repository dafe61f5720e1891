/* Counts the matches of several patterns with PCRE2's interpreter. */
#include "pcre2.h"
#include "work.h"
#include <stdio.h>

int main(void) {
  static const char *patterns[] = {"\\b(\\w+) \\1\\b", "(?i)(?<=the )[a-s]+(?= of)", "^(?:\\p{L}+ ){3,5}page$", "s(?:tub|ymbol|ection) .*?link"};
  size_t size = work(4000, 12000000);
  char *text = malloc(size);
  fill_with_words(text, size);
  for (int i = 0; i < 4; i++) {
    int error, count = 0;
    PCRE2_SIZE at;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)patterns[i], PCRE2_ZERO_TERMINATED, PCRE2_MULTILINE, &error, &at, 0);
    pcre2_match_data *match = pcre2_match_data_create_from_pattern(code, 0);
    for (at = 0; pcre2_match(code, (PCRE2_SPTR)text, size, at, 0, match, 0) > 0; count++) at = pcre2_get_ovector_pointer(match)[1];
    printf("%d\n", count);
  }
  return 0;
}
