// Gives a started backward pass a thread to finish on, and a future.

#include <system_error>
#include <weft/autograd.hpp>

#include "runtime/autograd/backward.hpp"

namespace weft {

std::future<BackwardReport> backward_async(const std::vector<Tensor>& roots,
                                           const BackwardOptions& options, Caller at) {
  const detail::StartedBackward pass = detail::start_backward(roots, options, at);
  try {
    if (pass.may_overlap) return std::async(std::launch::async, pass.finish);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): it finishes below.
  }
  std::packaged_task<BackwardReport()> on_this_thread(pass.finish);
  on_this_thread();
  return on_this_thread.get_future();
}

}  // namespace weft
