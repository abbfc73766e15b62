#include "runtime/autograd/value_reads.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <mutex>
#include <ranges>

#include "runtime/autograd/function.hpp"
#include "runtime/autograd/gradient_state.hpp"
#include "runtime/autograd/usage_log.hpp"
#include "runtime/tensor/context.hpp"
#include "runtime/tensor/source_frame.hpp"
#include "runtime/transforms/differentiate.hpp"

namespace weft::detail {
namespace {

constexpr std::size_t remembered_reads = 16;

/// The size and the first elements of an array.
struct Sample {
  Sample(DType dtype, const void* elements, std::size_t size) : count(size) {
    const auto length = static_cast<std::int64_t>(std::min(count, head.size()));
    kernels::cpu_backend().launch(
        kernels::Cast{dtype, DType::float64, length, elements, head.data()});
  }

  std::size_t count;
  std::array<double, 8> head{};
};

bool is_trivial(double number) {
  return number == 0 || std::abs(number) == 1 || !std::isfinite(number);
}

/// Also compares as floats, since the program may have stored the number in a float.
bool is_same(double a, double b) {
  return a == b || static_cast<float>(a) == static_cast<float>(b);
}

double to_four_digits(double number) {
  const double scale = std::pow(10, 3 - std::floor(std::log10(std::abs(number))));
  return std::round(number * scale) / scale;
}

/// Whether the number has at most four decimal or twelve binary digits, like a typical literal.
bool is_round(double number) {
  int exponent = 0;
  const double mantissa = std::ldexp(std::frexp(number, &exponent), 12);
  return mantissa == std::round(mantissa) || is_same(number, to_four_digits(number));
}

/// Whether a constant of four digits, in a double or a float, gives this ratio. Any looser test
/// would be met by chance in a long run.
bool is_round_ratio(double ratio) {
  const double constant = to_four_digits(ratio);
  const auto is_near = [&](double x) { return std::abs(x - ratio) <= 1e-15 * std::abs(ratio); };
  return is_near(constant) || is_near(static_cast<float>(constant));
}

struct Read {
  Sample sample;
  History history;  ///< The history to give a constant that has this value.
  /// For a round number, the log of the thread that read it. The number is not matched on that
  /// thread, which may well use it as an ordinary constant, and whose log already has the read.
  std::shared_ptr<UsageLog> excluded_log;

  bool is_source_of(double number, bool number_is_round) const {
    const double value = sample.head[0];
    if (sample.count != 1 || excluded_log == UsageLog::current()) return false;
    if (is_same(value, number)) return number_is_round == (excluded_log != nullptr);
    if (excluded_log || number_is_round) return false;
    return is_round_ratio(number / value) || is_round_ratio(value / number);
  }
};

/// The process's most recent reads that cut off a parameter call.
class RecentReads {
 public:
  // Never destroyed, since a thread may outlive it.
  static RecentReads& get() {
    static auto* const only = new RecentReads;
    return *only;
  }

  void add(Read read) {
    const std::scoped_lock lock(mutex_);
    if (reads_.size() == remembered_reads) reads_.pop_back();
    reads_.push_front(std::move(read));
    is_empty_ = false;
  }

  bool is_empty() const { return is_empty_; }

  /// The history of the most recent read that matches.
  template <class Matches>
  History find(const Matches& matches) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(reads_, [](const Read& read) {
      return std::ranges::none_of(*read.history.cuts, &DetachedCall::is_open);
    });
    is_empty_ = reads_.empty();
    const auto read = std::ranges::find_if(reads_, matches);
    return read != reads_.end() ? read->history : History();
  }

 private:
  std::mutex mutex_;
  std::deque<Read> reads_;
  std::atomic<bool> is_empty_ = true;
};

/// The parameter calls that the read itself cut off, to report if its number becomes a term of a
/// loss.
ReturnedValues as_term(const Cuts& cuts, const OriginRef& read) {
  std::vector<DetachedCall> own;
  std::ranges::copy_if(*cuts, std::back_inserter(own),
                       [&](const DetachedCall& behind) { return behind.cut == read; });
  if (own.empty()) return nullptr;
  return std::make_shared<const std::vector<Returned>>(
      1, Returned{read, std::make_shared<const std::vector<DetachedCall>>(std::move(own))});
}

bool may_match_read() {
  const Context& here = context();
  return !here.untracked && here.recorder == nullptr && !RecentReads::get().is_empty();
}

/// Whether a term of the loss is still a term after `op`, which holds if the op only adds to it,
/// scales it or rearranges it. `beside_trained` is whether another input requires a gradient.
bool keeps_term(Op op, std::size_t input, bool beside_trained) {
  switch (op) {
    case Op::add:
    case Op::sub:
    case Op::neg:
    case Op::sum:
    case Op::cast:
    case Op::reshape:
    case Op::broadcast:
    case Op::receive: return true;
    case Op::mul: return !beside_trained;
    case Op::div: return input == 0 && !beside_trained;
    default: return false;
  }
}

/// Whether the output of `op` still counts as a gradient. A gradient that is fed to a trained layer
/// counts as data, as in adversarial training.
bool keeps_gradient(Op op, bool beside_trained) {
  const bool is_layer = op == Op::linear || op == Op::matmul || op == Op::conv2d || op == Op::call;
  return !is_layer || !beside_trained;
}

/// Adds `value` to the list, merging entries from the same line, so that a list cannot grow with
/// the length of a run.
void include(std::vector<Returned>& list, const Returned& value) {
  const auto same = std::ranges::find_if(list, [&](const Returned& other) {
    return !ByOrigin()(other.read, value.read) && !ByOrigin()(value.read, other.read);
  });
  if (same == list.end()) {
    list.push_back(value);
  } else {
    same->behind = merge(same->behind, value.behind);
  }
}

}  // namespace

void note_read(const Tensor& tensor, std::string_view reader, DType dtype, const void* elements,
               std::size_t count, Caller at) {
  const Context& here = context();
  if (here.untracked || count == 0) return;
  const auto& cell = tensor.cell();
  Cuts cuts = cell->history.cuts;
  OriginRef origin;
  if (tensor.requires_grad()) {
    origin = std::make_shared<const Origin>(
        Origin{Op::detach, tensor.place().node(), source_at(at), reader});
    cuts = cut_off(cell, origin, Cause::left_graph);
    if (count > 1) mark_ancestry(*cell, &Tracking::consumed);
  }
  if (!cuts) return;
  const bool is_logged = here.recording && cell->history.producer;
  if (is_logged) UsageLog::current()->note_read(origin, *cell->history.producer, cuts);

  Read read{Sample(dtype, elements, count), {.cuts = cuts}};
  if (std::ranges::all_of(read.sample.head, is_trivial)) return;
  if (count == 1 && is_round(read.sample.head[0])) {
    if (!is_logged) return;
    read.excluded_log = UsageLog::current();
  } else if (count == 1 && origin && here.recording) {
    read.history.returned = as_term(cuts, origin);
  }
  RecentReads::get().add(std::move(read));
}

History history_of_number(double number) {
  if (is_trivial(number) || !may_match_read()) return {};
  const bool round = is_round(number);
  return RecentReads::get().find(
      [&](const Read& read) { return read.is_source_of(number, round); });
}

History history_of_elements(const Array& array) {
  const auto count = static_cast<std::size_t>(array.spec.count());
  if (count == 0 || !may_match_read()) return {};
  const Sample sample(array.spec.dtype, array.data(), count);
  if (count == 1) return history_of_number(sample.head[0]);
  return RecentReads::get().find([&](const Read& read) {
    return read.sample.count == count && std::ranges::equal(read.sample.head, sample.head, is_same);
  });
}

ReturnedValues pass_on_returned(const Call& call, bool has_floats) {
  if (!has_floats || !context().recording) return nullptr;
  std::vector<Returned> list;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Cell& cell = *call.inputs[i].cell();
    if ((!cell.history.returned && !cell.gradient_use) || !passes_gradient(call.op, i)) continue;
    const bool beside_trained = std::ranges::count_if(call.inputs, &Tensor::requires_grad) >
                                (call.inputs[i].requires_grad() ? 1 : 0);
    const auto offer = [&](const Returned& value) {
      const bool stays = value.is_gradient ? keeps_gradient(call.op, beside_trained)
                                           : keeps_term(call.op, i, beside_trained);
      if (stays && value.read && value.behind) include(list, value);
    };
    if (cell.gradient_use) {
      offer(as_returned(*cell.gradient_use));
    } else {
      std::ranges::for_each(*cell.history.returned, offer);
    }
  }
  return list.empty() ? nullptr : std::make_shared<const std::vector<Returned>>(std::move(list));
}

}  // namespace weft::detail
