#pragma once

// What the fuzz targets are made of. docs/building.md says how to run them.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>
#include <weft/error.hpp>
#include <weft/plan.hpp>

#include "tests/support/scratch.hpp"

namespace weft::fuzz {

using Seeds = std::vector<std::string>;
/// Changes some bytes at random.
using Scramble = std::function<void(std::string&)>;

struct Target {
  std::string_view name;
  /// Sound inputs to start from.
  Seeds (*seeds)();
  /// Returns whether the input was accepted, and used to the end. It may also refuse one with an
  /// Error. Any other exception is a finding.
  bool (*run)(std::string_view input);
  /// For a format in which few changes of bytes survive: a change that keeps its structure.
  void (*mutate)(std::string& input, std::minstd_rand& random, const Scramble& scramble) = nullptr;
};

extern const Target messages, plans, arrays, tables, pictures, onnx_models, approvals, tokenizers,
    scans, launches, enrollments, queue_requests, evaluations, studies;

std::span<const Target* const> targets();

/// Runs one input, with no log and the same random numbers each time.
bool accepts(const Target& target, std::string_view input);

/// Whether `work` ends without an Error.
template <class Work>
bool succeeds(const Work& work) {
  try {
    work();
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// For what must hold of any input. Otherwise it is a finding.
void require(bool holds, const char* what);

/// Takes the first byte off an input. Gives 0 if there is none.
unsigned take_byte(std::string_view& input);

/// A byte, to put before a seed.
inline std::string byte(unsigned value) {
  return {static_cast<char>(value)};
}

/// A folder for the whole process.
const test::Scratch& scratch();

/// A file in that folder with these bytes, until the next call. They stay in memory.
std::filesystem::path file_of(std::string_view bytes);

/// Whether a recurrent layer has many steps. Each becomes instructions, which is only slow.
bool is_long(const Plan& plan);

/// While one lives, the machine is a very small one: memory for tensors runs out after 64 KiB for
/// one, or 4 MiB in all, freed or not. A sound program may ask for any amount of work, and this
/// ends it with the Error that a full machine would give. Other allocations are not limited.
class SmallMachine {
 public:
  SmallMachine();
  SmallMachine(const SmallMachine&) = delete;
  SmallMachine& operator=(const SmallMachine&) = delete;
  ~SmallMachine();
};

}  // namespace weft::fuzz
