#pragma once

#include <boost/test/unit_test.hpp>
#include <cmath>
#include <mutex>
#include <string>
#include <vector>
#include <weft/autograd.hpp>
#include <weft/log.hpp>
#include <weft/tensor.hpp>

#include "runtime/autograd/usage_log.hpp"

namespace weft::test {

using Floats = std::vector<float>;

/// A parameter's gradient, or no values if it has none.
inline Floats gradient(const Tensor& parameter) {
  const auto found = parameter.grad();
  return found ? found->values<float>() : Floats();
}

/// The names of the missing parameters, with spaces between.
inline std::string names(const BackwardReport& report) {
  std::string text;
  for (const auto& missing : report.missing) text += (text.empty() ? "" : " ") + missing.name;
  return text;
}

/// Whether two tensors have the same shape, and values within `tolerance`.
inline boost::test_tools::predicate_result near(const Tensor& a, const Tensor& b,
                                                double tolerance = 0) {
  const auto x = a.values<double>();
  const auto y = b.values<double>();
  boost::test_tools::predicate_result result(a.shape() == b.shape());
  for (std::size_t i = 0; result && i < x.size(); ++i) result = std::abs(x[i] - y[i]) <= tolerance;
  if (!result) result.message() << a << " differs from " << b;
  return result;
}

inline boost::test_tools::predicate_result near(const Weights& a, const Weights& b,
                                                double tolerance = 0) {
  if (a.size() != b.size()) return false;
  for (const auto& [name, tensor] : a) {
    auto result = near(tensor, b.at(name), tolerance);
    if (!result) return result.message() << ", in " << name, result;
  }
  return true;
}

/// A fixture: no earlier test's ops are in the next report, and warnings are kept, not printed.
class FreshThread {
 public:
  FreshThread()
      : previous_(set_log_handler([this](LogLevel level, std::string_view line) {
          const std::scoped_lock lock(mutex_);
          if (level != LogLevel::info) warnings_.emplace_back(line);
        })) {
    detail::UsageLog::current() = std::make_shared<detail::UsageLog>();
  }
  FreshThread(const FreshThread&) = delete;
  FreshThread& operator=(const FreshThread&) = delete;
  ~FreshThread() { set_log_handler(previous_); }

  std::vector<std::string> warnings() {
    const std::scoped_lock lock(mutex_);
    return warnings_;
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> warnings_;
  LogHandler previous_;
};

}  // namespace weft::test
