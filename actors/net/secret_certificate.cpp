#include "actors/net/secret_certificate.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace weft::actors {
namespace {

[[noreturn]] void fail_to_keep_certificate(const std::error_code& error) {
  throw Error("cannot keep a certificate in memory: " + error.message());
}

}  // namespace

SecretCertificate::SecretCertificate(const PemTexts& texts) {
  files_ = {ca_.fill(texts.ca), cert_.fill(texts.cert), key_.fill(texts.key)};
}

SecretCertificate::MemoryFile::MemoryFile() : descriptor_(memfd_create("tls", MFD_CLOEXEC)) {
  if (descriptor_ < 0) fail_to_keep_certificate({errno, std::generic_category()});
}

SecretCertificate::MemoryFile::~MemoryFile() {
  close(descriptor_);
}

std::filesystem::path SecretCertificate::MemoryFile::fill(const std::string& text) const {
  if (fchmod(descriptor_, S_IRUSR) != 0 ||
      std::cmp_not_equal(write(descriptor_, text.data(), text.size()), text.size())) {
    fail_to_keep_certificate({errno, std::generic_category()});
  }
  // /proc/PID, so that the path means the same in a child process.
  std::error_code error;
  const std::filesystem::path process = std::filesystem::canonical("/proc/self", error);
  if (error) fail_to_keep_certificate(error);
  return process / "fd" / std::to_string(descriptor_);
}

}  // namespace weft::actors
