#pragma once

#include <utility>
#include <weft/source.hpp>

namespace weft {
class Interceptor;
}

namespace weft::detail {

class CheckpointedBlock;
class Frame;
class Recorder;

/// A seed, and the number of random ops since it was set.
struct RandomState {
  std::uint64_t seed = 0;
  std::int64_t draws = 0;
};

/// The scopes that are open on a thread, which together decide what an op does.
struct Context {
  bool recording = true;  ///< False under NoGrad.
  bool untracked = false;
  bool check_finite = false;
  const Interceptor* interceptor = nullptr;
  const Frame* frame = nullptr;
  Recorder* recorder = nullptr;
  RandomState* random = nullptr;              ///< If set, overrides the global state.
  CheckpointedBlock* checkpointed = nullptr;  ///< The outermost open block. Unused in a plan.
  /// The line that last asked for a free length. Dim's conversion to an integer cannot know its
  /// caller, so its error names this line.
  Caller last_size_query;
};

Context& context();

/// Gives a variable another value until the end of the scope.
template <class T>
class Override {
 public:
  Override(T& variable, std::type_identity_t<T> value)
      : variable_(variable), saved_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(saved_); }

 private:
  T& variable_;
  T saved_;
};

}  // namespace weft::detail
