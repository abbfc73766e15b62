#include "runtime/privacy/crypto.hpp"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <weft/error.hpp>

namespace weft::crypto {
namespace {

static_assert(std::endian::native == std::endian::little, "sites must agree on a stream's words");

template <class T, auto free>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(free), free>>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using KeyContext = Owned<EVP_PKEY_CTX, EVP_PKEY_CTX_free>;
using Cipher = Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free>;

void require(bool done, const char* what) {
  if (done) return;
  ERR_clear_error();  // Or a TLS link on this thread would see the error as its own.
  throw Error(std::string("OpenSSL could not ") + what);
}

const unsigned char* in(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

unsigned char* out(void* bytes) {
  return static_cast<unsigned char*>(bytes);
}

int length(std::string_view bytes) {
  return static_cast<int>(bytes.size());
}

Key load_private(std::string_view bytes) {
  Key key(EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, nullptr, in(bytes), bytes.size()));
  require(key != nullptr, "read a private key");
  return key;
}

std::string derived(const KeyContext& context, const char* what) {
  std::string key(key_bytes, '\0');
  std::size_t size = key.size();
  require(EVP_PKEY_derive(context.get(), out(key.data()), &size) == 1, what);
  return key;
}

Cipher start(const EVP_CIPHER* kind, std::string_view key, bool encrypt) {
  constexpr std::array<unsigned char, 16> nonce{};
  Cipher cipher(EVP_CIPHER_CTX_new());
  require(cipher && key.size() == key_bytes &&
              EVP_CipherInit_ex2(cipher.get(), kind, in(key), nonce.data(), encrypt ? 1 : 0,
                                 nullptr) == 1,
          "start a cipher");
  return cipher;
}

void update(const Cipher& cipher, void* bytes, std::size_t size) {
  int written = 0;
  require(
      EVP_CipherUpdate(cipher.get(), out(bytes), &written, out(bytes), static_cast<int>(size)) == 1,
      "run a cipher");
}

bool finish(const Cipher& cipher) {
  std::array<unsigned char, EVP_MAX_BLOCK_LENGTH> rest{};
  int written = 0;
  return EVP_CipherFinal_ex(cipher.get(), rest.data(), &written) == 1;
}

}  // namespace

void Generator::refill() {
  require(RAND_priv_bytes(out(block_.data()), sizeof block_) == 1, "draw random numbers");
  left_ = block_.size();
}

std::string random_key() {
  std::string key(key_bytes, '\0');
  require(RAND_priv_bytes(out(key.data()), length(key)) == 1, "draw a key");
  return key;
}

std::string derive(std::string_view secret, std::string_view purpose) {
  const KeyContext context(EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, nullptr));
  require(context && EVP_PKEY_derive_init(context.get()) == 1 &&
              EVP_PKEY_CTX_set_hkdf_md(context.get(), EVP_sha256()) == 1 &&
              EVP_PKEY_CTX_set1_hkdf_key(context.get(), in(secret), length(secret)) == 1 &&
              EVP_PKEY_CTX_add1_hkdf_info(context.get(), in(purpose), length(purpose)) == 1,
          "derive a key");
  return derived(context, "derive a key");
}

std::string public_key(std::string_view private_key) {
  std::string key(key_bytes, '\0');
  std::size_t size = key.size();
  require(EVP_PKEY_get_raw_public_key(load_private(private_key).get(), out(key.data()), &size) == 1,
          "compute a public key");
  return key;
}

std::string agree(std::string_view private_key, std::string_view other_public_key) {
  const Key other(EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, in(other_public_key),
                                              other_public_key.size()));
  const KeyContext context(EVP_PKEY_CTX_new(load_private(private_key).get(), nullptr));
  require(other && context && EVP_PKEY_derive_init(context.get()) == 1 &&
              EVP_PKEY_derive_set_peer(context.get(), other.get()) == 1,
          "agree on a secret with that public key");
  return derived(context, "agree on a secret with that public key");
}

std::string seal(std::string_view key, std::string_view plain) {
  const Cipher cipher = start(EVP_aes_256_gcm(), key, true);
  std::string sealed(plain);
  sealed.resize(plain.size() + tag_bytes);
  update(cipher, sealed.data(), plain.size());
  require(finish(cipher) && EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_AEAD_GET_TAG, tag_bytes,
                                                &sealed[plain.size()]) == 1,
          "seal a message");
  return sealed;
}

std::optional<std::string> open(std::string_view key, std::string_view sealed) {
  if (sealed.size() < tag_bytes) return {};
  const Cipher cipher = start(EVP_aes_256_gcm(), key, false);
  std::string plain(sealed.substr(0, sealed.size() - tag_bytes));
  std::string tag(sealed.substr(plain.size()));
  update(cipher, plain.data(), plain.size());
  require(EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_AEAD_SET_TAG, tag_bytes, tag.data()) == 1,
          "open a message");
  if (finish(cipher)) return plain;
  ERR_clear_error();
  return {};
}

void add_stream(std::span<std::uint64_t> words, std::string_view key, bool subtract) {
  const Cipher cipher = start(EVP_aes_256_ctr(), key, true);
  std::array<std::uint64_t, 2048> block{};
  for (std::size_t first = 0; first < words.size(); first += block.size()) {
    block.fill(0);
    update(cipher, block.data(), sizeof block);
    const std::size_t count = std::min(block.size(), words.size() - first);
    for (std::size_t i = 0; i < count; ++i) words[first + i] += subtract ? -block[i] : block[i];
  }
}

}  // namespace weft::crypto
