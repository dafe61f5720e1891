/* Hashes text and raises a big number to a power, with OpenSSL's static library. */
#include "work.h"
#include <openssl/bn.h>
#include <openssl/evp.h>
#include <stdio.h>

int main(void) {
  static char text[1 << 16];
  unsigned char digest[EVP_MAX_MD_SIZE];
  BIGNUM *number = BN_new(), *prime = BN_get_rfc3526_prime_2048(0);
  BN_CTX *context = BN_CTX_new();
  fill_with_words(text, sizeof text);
  for (int i = 0, rounds = work(1, 1500); i < rounds; i++) {
    EVP_Digest(text, sizeof text - i, digest, 0, EVP_get_digestbyname(i % 2 ? "SHA3-256" : "SHA256"), 0);
    BN_mod_exp(number, BN_bin2bn(digest, 32, number), BN_bin2bn(digest, 32, 0), prime, context);
  }
  printf("%.32s\n", BN_bn2hex(number));
  return 0;
}
