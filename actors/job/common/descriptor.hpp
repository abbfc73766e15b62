#pragma once

#include <unistd.h>

#include <string>
#include <string_view>
#include <utility>

#include "actors/job/common/errors.hpp"

namespace weft::job {

/// Owns an open file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes the result of a call such as open(). If that failed, throws `failure` and the cause.
  Descriptor(int number, const std::string& failure) : number_(number) {
    if (number < 0) fail_with_errno(failure);
  }
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }

  void write(std::string_view bytes, const std::string& failure) const {
    while (!bytes.empty()) {
      const ssize_t count = ::write(number_, bytes.data(), bytes.size());
      if (count < 0) fail_with_errno(failure);
      bytes.remove_prefix(static_cast<std::size_t>(count));
    }
  }

 private:
  int number_ = -1;
};

}  // namespace weft::job
