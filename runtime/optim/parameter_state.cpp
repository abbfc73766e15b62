#include "runtime/optim/parameter_state.hpp"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <map>
#include <set>
#include <string>
#include <weft/ops.hpp>

#include "runtime/base/text.hpp"
#include "runtime/optim/rule.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/cell.hpp"

namespace weft::detail {
namespace {

constexpr std::int64_t state_dict_version = 1;
/// In the order of optim::Options.
constexpr std::array<std::string_view, 3> optimizer_kinds{"SGD", "Adam", "AdamW"};
static_assert(optimizer_kinds.size() == std::variant_size_v<optim::Options>);

/// Calls `visit` with the key of each option, and a reference to it.
template <class Visit>
void for_each_option(optim::Options& options, const Visit& visit) {
  const auto key = [&](std::string_view name) {
    return fmt::format("{}.{}", optimizer_kinds[options.index()], name);
  };
  std::visit(
      [&]<class Own>(Own& own) {
        visit(key("lr"), own.lr);
        visit(key("weight_decay"), own.weight_decay);
        if constexpr (std::same_as<Own, optim::SGDOptions>) {
          visit(key("momentum"), own.momentum);
          visit(key("nesterov"), own.nesterov);
        } else {
          visit(key("beta1"), own.beta1);
          visit(key("beta2"), own.beta2);
          visit(key("eps"), own.eps);
        }
      },
      options);
}

/// PyTorch's names for the tensors of OptimizedParameter::state.
std::vector<std::string> state_keys(const optim::Options& options) {
  if (state_count(options) == 0) return {};
  if (std::holds_alternative<optim::SGDOptions>(options)) return {"momentum_buffer"};
  return {"exp_avg", "exp_avg_sq"};
}

/// The start of each parameter's keys. It depends on the names and their order, and not on a place
/// or a source line, which may differ when the state is loaded.
std::vector<std::string> key_prefixes(std::span<const OptimizedParameter> states) {
  std::vector<std::string> prefixes;
  std::set<std::string> taken;
  std::map<std::string, std::size_t> counts;
  for (const OptimizedParameter& one : states) {
    const std::string name = one.parameter.name();
    std::string unique;
    do {
      const std::size_t count = ++counts[name];
      unique = count == 1 ? name : fmt::format("{}#{}", name, count);
    } while (!taken.insert(unique).second);
    prefixes.push_back(fmt::format("state.{}.", unique));
  }
  return prefixes;
}

/// Takes the entries of a state dict one by one, so that those left over can be refused.
class StateDictReader {
 public:
  explicit StateDictReader(Weights saved) : left_(std::move(saved)) {}

  Tensor take(const std::string& key) {
    auto entry = left_.extract(key);
    if (!entry) throw Error(fmt::format("it lacks \"{}\"", printable(key)));
    require_not_lost(key, entry.mapped());
    return snapshot(entry.mapped());
  }

  double take_number(const std::string& key) {
    const Tensor tensor = take(key);
    if (tensor.numel() != 1) refuse(key, tensor, "one number");
    const auto [entry, is_new] = numbers_.try_emplace(tensor.cell()->value);
    if (is_new) entry->second = tensor.item<double>();
    return entry->second;
  }

  /// A moment of the parameter, or an undefined tensor if the parameter had not stepped.
  Tensor take_moment(const std::string& key, const Tensor& parameter) {
    Tensor tensor = take(key);
    if (is_floating(tensor.dtype()) && tensor.shape() == parameter.shape()) return tensor;
    if (tensor.shape() != Shape{0}) refuse(key, tensor, to_string(spec_of(parameter)));
    return {};
  }

  /// Equal counts share a tensor, so that a step counts once for each place.
  Tensor take_steps(const std::string& key) {
    const double steps = take_number(key);
    if (!std::isfinite(steps) || steps < 0 || steps != std::floor(steps)) {
      throw Error(fmt::format("\"{}\" is {}, and not a count of steps", printable(key), steps));
    }
    Tensor& shared = counts_[steps];
    if (!shared.defined()) shared = full({}, steps, DType::float64);
    return shared;
  }

  void finish() const {
    if (left_.empty()) return;
    throw Error(fmt::format("this optimiser has no \"{}\"", printable(left_.begin()->first)));
  }

 private:
  [[noreturn]] static void refuse(const std::string& key, const Tensor& tensor,
                                  const std::string& wanted) {
    throw Error(fmt::format("\"{}\" is {}, and should be {}", printable(key),
                            to_string(spec_of(tensor)), wanted));
  }

  Weights left_;
  std::map<ValueRef, double> numbers_;  ///< A shared count on a node is read only once.
  std::map<double, Tensor> counts_;
};

optim::Options read_options(StateDictReader& reader, const Weights& saved, optim::Options options) {
  const std::string_view own = optimizer_kinds[options.index()];
  if (!saved.contains("version")) throw Error("it is not an optimiser's state_dict()");
  if (const double version = reader.take_number("version"); version != state_dict_version) {
    throw Error(
        fmt::format("it has version {}, and this Weft reads {}", version, state_dict_version));
  }
  for (const std::string_view kind : optimizer_kinds) {
    if (kind == own || !saved.contains(fmt::format("{}.lr", kind))) continue;
    throw Error(fmt::format("it is the state of {}, and this optimiser is {}", kind, own));
  }
  for_each_option(options, [&]<class T>(const std::string& key, T& option) {
    option = static_cast<T>(reader.take_number(key));
  });
  check_options(options);
  return options;
}

}  // namespace

Weights to_state_dict(const optim::Options& options, std::span<const OptimizedParameter> states) {
  Weights saved{{"version", full({}, state_dict_version, DType::int64)}};
  optim::Options copy = options;
  for_each_option(copy, [&](const std::string& key, auto option) {
    saved.emplace(key, full({}, static_cast<double>(option), DType::float64));
  });
  const std::vector<std::string> keys = state_keys(options);
  const std::vector<std::string> prefixes = key_prefixes(states);
  for (std::size_t i = 0; i < states.size(); ++i) {
    const OptimizedParameter& one = states[i];
    for (std::size_t k = 0; k < keys.size(); ++k) {
      saved.emplace(prefixes[i] + keys[k], one.state.empty() ? zeros({0}) : snapshot(one.state[k]));
    }
    if (!counts_steps(options)) continue;
    saved.emplace(prefixes[i] + "step",
                  one.steps.defined() ? snapshot(one.steps) : zeros({}, DType::float64));
  }
  return saved;
}

LoadedOptimizer from_state_dict(const Weights& saved, const optim::Options& own,
                                std::span<const OptimizedParameter> states) {
  StateDictReader reader(saved);
  LoadedOptimizer loaded{read_options(reader, saved, own)};
  const std::vector<std::string> keys = state_keys(loaded.options);
  const std::vector<std::string> prefixes = key_prefixes(states);
  for (std::size_t i = 0; i < states.size(); ++i) {
    OptimizedParameter& one = loaded.states.emplace_back(OptimizedParameter{states[i].parameter});
    for (const std::string& key : keys) {
      Tensor moment = reader.take_moment(prefixes[i] + key, one.parameter);
      if (moment.defined()) one.state.push_back(std::move(moment));
    }
    bool has_stepped = !one.state.empty();
    if (counts_steps(loaded.options)) {
      const Tensor steps = reader.take_steps(prefixes[i] + "step");
      has_stepped |= steps.item<double>() > 0;
      if (has_stepped) one.steps = steps;
    }
    if (has_stepped && one.state.size() != keys.size()) {
      throw Error(fmt::format("a part of \"{}*\" is empty, although the parameter has stepped",
                              printable(prefixes[i])));
    }
  }
  reader.finish();
  return loaded;
}

}  // namespace weft::detail
