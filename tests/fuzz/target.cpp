#include "tests/fuzz/target.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <new>
#include <optional>
#include <weft/log.hpp>
#include <weft/ops.hpp>

#include "kernels/cpu_library.hpp"
#include "runtime/autograd/usage_log.hpp"
#include "runtime/plan/expanded_cost.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/context.hpp"

namespace weft::fuzz {
namespace {

constexpr std::size_t kib = 1024;

thread_local std::optional<std::size_t> bytes_left;
thread_local bool in_kernel = false;

void charge(std::size_t bytes) {
  if (!bytes_left) return;
  // A kernel's scratch space is large for any tensor. It counts, as a tiny tensor does, for the
  // time.
  const std::size_t cost = in_kernel ? kib : std::max(bytes, kib);
  if (cost > *bytes_left || bytes > (in_kernel ? 2048 : 64) * kib) throw std::bad_alloc();
  *bytes_left -= cost;
}

template <class Work>
bool run_kernel(const char* entry, const Work* work, kernels::cpu::Host* host,
                kernels::cpu::Fault* fault) {
  static const auto real =
      reinterpret_cast<bool (*)(const Work*, kernels::cpu::Host*, kernels::cpu::Fault*)>(
          dlsym(RTLD_NEXT, entry));
  const detail::Override inside(in_kernel, true);
  return real(work, host, fault);
}

}  // namespace

std::span<const Target* const> targets() {
  static constexpr std::array all{&messages,    &plans,          &arrays,      &tables, &pictures,
                                  &onnx_models, &approvals,      &tokenizers,  &scans,  &launches,
                                  &enrollments, &queue_requests, &evaluations, &studies};
  return all;
}

bool accepts(const Target& target, std::string_view input) {
  set_log_handler([](LogLevel, std::string_view) {});
  manual_seed(0);
  detail::UsageLog::current() = std::make_shared<detail::UsageLog>();
  bool accepted = false;
  succeeds([&] { accepted = target.run(input); });
  return accepted;
}

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(std::string("it does not hold that ") + what);
}

unsigned take_byte(std::string_view& input) {
  if (input.empty()) return 0;
  const auto first = static_cast<unsigned char>(input.front());
  input.remove_prefix(1);
  return first;
}

const test::Scratch& scratch() {
  static const test::Scratch folder;
  return folder;
}

std::filesystem::path file_of(std::string_view bytes) {
  static const int descriptor = memfd_create("input", MFD_CLOEXEC);
  static const std::filesystem::path link = [] {
    std::filesystem::create_symlink("/proc/self/fd/" + std::to_string(descriptor),
                                    scratch() / "input");
    return scratch() / "input";
  }();
  require(pwrite(descriptor, bytes.data(), bytes.size(), 0) == std::ssize(bytes) &&
              ftruncate(descriptor, std::ssize(bytes)) == 0,
          "the input can be written");
  return link;
}

bool is_long(const Plan& plan) {
  const auto unrolls = [](const detail::Program& program) {
    const auto length = static_cast<double>(program.instructions.size());
    if (detail::expanded_length(program) > length + 2000) return true;
    return std::ranges::any_of(program.instructions, [&](const detail::Instruction& i) {
      return (i.op == Op::rnn || i.op == Op::gru || i.op == Op::lstm) &&
             program.specs[i.inputs[0]].shape[0].factor() > 32;
    });
  };
  return unrolls(plan.data().training) || unrolls(plan.data().evaluation);
}

SmallMachine::SmallMachine() {
  bytes_left = 4096 * kib;
}

SmallMachine::~SmallMachine() {
  bytes_left.reset();
}

}  // namespace weft::fuzz

// The rest takes the place of the libraries' own definitions.

namespace weft::kernels::cpu {

bool weft_cpu_run(const Kernel* kernel, Host* host, Fault* fault) noexcept {
  return fuzz::run_kernel("weft_cpu_run", kernel, host, fault);
}

bool weft_cpu_run_fused(const Fused* kernel, Host* host, Fault* fault) noexcept {
  return fuzz::run_kernel("weft_cpu_run_fused", kernel, host, fault);
}

}  // namespace weft::kernels::cpu

// Only tensors and scratch space are allocated with an alignment.

void* operator new(std::size_t bytes, std::align_val_t alignment) {
  weft::fuzz::charge(bytes);
  void* block = nullptr;
  if (posix_memalign(&block, static_cast<std::size_t>(alignment), bytes) != 0) {
    throw std::bad_alloc();
  }
  return block;
}

void operator delete(void* block, std::align_val_t /*alignment*/) noexcept {
  std::free(block);
}

void operator delete(void* block, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  std::free(block);
}
