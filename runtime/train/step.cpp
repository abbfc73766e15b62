#include "runtime/train/step.hpp"

#include <algorithm>
#include <utility>

#include "runtime/compile/compiled.hpp"
#include "runtime/ir/interpreter.hpp"

namespace weft::detail {
namespace {

/// The room that an array takes among others, so that each is aligned as if allocated alone.
std::size_t padded(const Array& array) {
  constexpr std::size_t alignment = 256;
  return (array.spec.bytes() + alignment) / alignment * alignment;
}

}  // namespace

class Step::Runner {
 public:
  virtual ~Runner() = default;
  virtual void run(std::vector<Array>& carried, const std::vector<Array>& fresh) = 0;
};

class Step::OnCpu final : public Runner {
 public:
  OnCpu(Program program, std::vector<Array> fixed)
      : step_(optimize(std::move(program))), fixed_(std::move(fixed)) {}

  void run(std::vector<Array>& carried, const std::vector<Array>& fresh) override {
    inputs_.clear();
    for (Array& array : carried) {
      if (array.memory.use_count() != 1) {
        const Array shared = std::exchange(array, Array::allocate(array.spec));
        std::ranges::copy(shared.bytes(), array.data<std::byte>());
      }
      inputs_.push_back(&array);
    }
    // These are copied, so that the step finds them at the same addresses each time.
    fresh_.resize(fresh.size());
    for (std::size_t i = 0; i < fresh.size(); ++i) {
      if (!fresh_[i].memory) fresh_[i] = Array::allocate(fresh[i].spec);
      std::ranges::copy(fresh[i].bytes(), fresh_[i].data<std::byte>());
      inputs_.push_back(&fresh_[i]);
    }
    for (const Array& array : fixed_) inputs_.push_back(&array);
    step_.run(inputs_);
  }

 private:
  CompiledStep step_;
  std::vector<Array> fixed_;
  std::vector<Array> fresh_;
  std::vector<const Array*> inputs_;
};

/// The cost of a small step is that of launching its kernels. So the inputs stay at the same
/// addresses, and from the second run on the kernels replay as one recording.
class Step::OnGpu final : public Runner {
 public:
  OnGpu(Program program, std::vector<Array> fixed, kernels::Backend& backend)
      : executable_(std::move(program)), fixed_(std::move(fixed)), backend_(backend) {}

  void run(std::vector<Array>& carried, const std::vector<Array>& fresh) override {
    upload_fresh(fresh);
    // The first run is plain, so that the libraries have loaded their kernels before a recording.
    if (!std::exchange(has_run_, true)) return launch(carried);
    if (!replay_) replay_ = backend_.record([this, carried] { launch(carried); });
    replay_();
  }

 private:
  void upload_fresh(const std::vector<Array>& fresh) {
    if (fresh_.empty()) {
      std::size_t bytes = 0;
      for (const Array& array : fresh) bytes += padded(array);
      packed_.resize(bytes);
      const kernels::Memory block = backend_.allocate(bytes);
      std::byte* next = block.get();
      for (const Array& array : fresh) {
        fresh_.push_back({array.spec, {block, next}});
        next += padded(array);
      }
    }
    std::byte* next = packed_.data();
    for (const Array& array : fresh) {
      std::ranges::copy(array.bytes(), next);
      next += padded(array);
    }
    backend_.upload(fresh_[0].data(), packed_.data(), packed_.size());
  }

  void launch(const std::vector<Array>& carried) const {
    // Each carried value is lent as if nothing else held it, so that most are updated in place.
    std::vector<Array> inputs;
    std::vector<const Array*> homes;
    for (const Array& array : carried) {
      inputs.push_back({array.spec, {array.memory.get(), [](std::byte*) {}}});
      homes.push_back(&array);
    }
    inputs.insert(inputs.end(), fresh_.begin(), fresh_.end());
    inputs.insert(inputs.end(), fixed_.begin(), fixed_.end());
    bring_home(execute(executable_, backend_, std::move(inputs)), homes, backend_);
  }

  Executable executable_;
  std::vector<Array> fixed_;
  kernels::Backend& backend_;
  std::vector<Array> fresh_;       ///< These lie in one block, for one copy to fill.
  std::vector<std::byte> packed_;  ///< What that copy reads.
  bool has_run_ = false;
  std::function<void()> replay_;
};

Step::Step(Program program, std::vector<Array> fixed, kernels::Backend& backend) {
  if (backend.device() == cpu()) {
    runner_ = std::make_unique<OnCpu>(std::move(program), std::move(fixed));
  } else {
    runner_ = std::make_unique<OnGpu>(std::move(program), std::move(fixed), backend);
  }
}

Step::~Step() = default;

void Step::run(std::vector<Array>& carried, const std::vector<Array>& fresh) {
  runner_->run(carried, fresh);
}

}  // namespace weft::detail
