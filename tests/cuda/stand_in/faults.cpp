#include <fcntl.h>
#include <sys/file.h>

#include <cstdlib>
#include <fstream>
#include <string>

#include "tests/cuda/stand_in/gpu.hpp"

namespace weft::test::gpu {
namespace {

const char* const fault_file = std::getenv("WEFT_STAND_IN_FAULT");

}  // namespace

bool has_fault(std::string_view name) {
  std::string word;
  return fault_file != nullptr && (std::ifstream(fault_file) >> word) && word == name;
}

bool claim_gpus() {
  // The file stays open, and so locked, until the process ends.
  static const bool has_them =
      !has_fault("exclusive_process") ||
      flock(open(fault_file, O_RDONLY | O_CLOEXEC), LOCK_EX | LOCK_NB) == 0;
  return has_them;
}

}  // namespace weft::test::gpu
