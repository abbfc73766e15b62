#include "actors/job/config/model.hpp"

#include <fmt/format.h>

#include <weft/files.hpp>
#include <weft/lora.hpp>
#include <weft/nn.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/config/confinement.hpp"
#include "actors/job/config/layers.hpp"
#include "actors/job/config/plan_setting.hpp"
#include "actors/job/folder/saved_model.hpp"
#include "kernels/allocation_limit.hpp"
#include "runtime/data/safetensors.hpp"
#include "runtime/nn/deferred_weights.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/context.hpp"

namespace weft::job {
namespace {

constexpr std::int64_t max_row_size = std::int64_t{1} << 30;

/// Reads the shape of one row, and returns it with the batch axis in front.
Shape read_input(const Setting& input) {
  const std::vector<Setting> lengths = input.list();
  if (lengths.empty() || lengths.size() >= Shape::max_rank) {
    input.fail(fmt::format("must give the shape of one row: 1 to {} lengths", Shape::max_rank - 1));
  }
  Shape shape{batch};
  std::int64_t size = 1;
  for (const Setting& length : lengths) {
    shape.push_back(length.integer(1, max_row_size));
    size *= length.integer(1);
    if (size > max_row_size) input.fail(fmt::format("has over {} values a row", max_row_size));
  }
  return shape;
}

/// Returns a function and not a module, so that the layers keep the indices that they have in
/// PyTorch.
std::function<Tensor(const Tensor&)> read_normalize(const std::optional<Setting>& table) {
  if (!table) return std::identity();
  const Setting keys = table->with_keys({"mean", "std"});
  const Caller at = keys.caller();
  const Operand mean(keys["mean"].number(), at);
  const Operand deviation(keys["std"].positive_number(), at);
  return [=](const Tensor& x) { return Operand(Operand(x, at) - mean, at) / deviation; };
}

Plan trace_layers(const Setting& table, std::uint64_t seed, const std::optional<Port>& given) {
  for (const char* key : {"input", "normalize"}) {
    if (given && table.find(key)) table[key].fail("cannot go with [data], which decides it");
  }
  const Setting layers = table["layers"];
  const Port input =
      given ? *given : Port{"features", read_input(table["input"]), input_type(layers)};
  if (const auto key = table.find("normalize"); key && !is_floating(input.dtype)) {
    key->fail("cannot go with an embedding, which takes whole numbers");
  }
  const auto normalize = read_normalize(table.find("normalize"));

  // A separate random state leaves the program's seed unchanged, and lets other threads draw random
  // numbers meanwhile.
  detail::RandomState random{seed};
  const detail::Override own_seed(detail::context().random, &random);
  nn::Sequential net;
  Port next = input;
  for (const Setting& entry : layers.list()) {
    const std::shared_ptr<nn::Module> layer = read_layer(entry, next.shape);
    const std::string misfit = fmt::format("{} ({}) does not fit its input {}", entry.label(),
                                           entry["type"].text(), to_string(next.shape));
    next = in_context(misfit, [&] { return trace(*layer, next).outputs()[0]; });
    net.push_back(layer);
  }
  if (net.parameters().empty()) layers.fail("has no layer with weights to train");

  const Caller at = layers.caller();
  return trace([&](const Tensor& x) { return net(normalize(x), at); }, input, at);
}

bool maps_files(ModelUse use) {
  return use == ModelUse::mapped || use == ModelUse::deferred;
}

Plan load_plan(const Setting& table, ModelUse use) {
  for (const char* key : {"input", "normalize", "layers"}) {
    if (const auto extra = table.find(key)) {
      extra->fail(
          fmt::format("cannot go with {}, which holds the whole model", table["file"].name()));
    }
  }
  const Setting file = table["file"];
  Plan plan = read_plan(file, maps_files(use));
  const std::size_t inputs = plan.inputs().size();
  if (use == ModelUse::served && (inputs < 1 || inputs > 2 || plan.outputs().size() != 1)) {
    file.fail(fmt::format("must be a plan with one input and one output, not {} and {}", inputs,
                          plan.outputs().size()));
  }
  return plan;
}

std::vector<std::string> read_patterns(const std::optional<Setting>& list) {
  std::vector<std::string> patterns;
  if (!list) return patterns;
  for (const Setting& pattern : list->list()) patterns.push_back(pattern.text());
  return patterns;
}

LoraOptions read_lora(const Setting& table, std::uint64_t seed) {
  const Setting keys = table.with_keys({"rank", "alpha", "targets", "train", "dropout"});
  LoraOptions options{.targets = read_patterns(keys.find("targets")),
                      .train = read_patterns(keys.find("train")),
                      .seed = seed};
  if (const auto rank = keys.find("rank")) options.rank = rank->integer(1);
  if (const auto alpha = keys.find("alpha")) options.alpha = alpha->positive_number();
  if (const auto dropout = keys.find("dropout")) options.dropout = dropout->number(0, 1);
  return options;
}

/// Holds the model of a submitted job to the coordinator's limit, while it is built. For any other
/// job it does nothing.
class ModelSizeLimit {
 public:
  /// Checks the size of `layers` without allocating their weights.
  ModelSizeLimit(Setting table, const std::optional<Port>& input) : table_(std::move(table)) {
    if (table_.confinement() == nullptr) return;
    most_ = std::min(table_.confinement()->max_model_bytes, std::uint64_t{1} << 56);
    // For what cannot be measured beforehand. The weights of a file exist for a while beside those
    // that they replace.
    allocations_.emplace(3 * most_ + (64 << 20), fmt::format("the model is too large: {}", rule()));
    if (table_.find("file")) return;
    const detail::DeferredWeights deferred;
    check(trace_layers(table_, 0, input));
  }

  void check(const Plan& plan) const {
    if (!allocations_) return;
    std::uint64_t bytes = 0;
    for (const auto& weight : plan.data().weights) bytes += weight.value.spec.bytes();
    if (bytes <= most_) return;
    table_.fail(fmt::format("is too large: its weights have {} bytes, and {}", bytes, rule()));
  }

 private:
  std::string rule() const {
    return fmt::format("the coordinator's limit is {} bytes (limits.model_bytes)", most_);
  }

  Setting table_;
  std::uint64_t most_ = 0;
  std::optional<kernels::AllocationLimit> allocations_;
};

}  // namespace

Plan read_model(const Setting& table, std::uint64_t seed, std::vector<std::string_view> other_keys,
                const std::optional<Port>& input, ModelUse use) {
  other_keys.insert(other_keys.begin(), {"input", "normalize", "layers", "file", "weights",
                                         "weights_except", "lora", "freeze"});
  const Setting keys = table.with_keys(other_keys);
  const ModelSizeLimit limit(keys, input);
  // The driver reads frozen weights, so those must have values.
  const bool replaces_all = keys.find("weights") && !keys.find("weights_except");
  const bool may_defer = replaces_all || (!keys.find("lora") && !keys.find("freeze"));
  std::optional<detail::DeferredWeights> deferred;
  if (use == ModelUse::deferred && may_defer && !keys.find("file")) deferred.emplace();
  Plan plan = keys.find("file") ? load_plan(keys, use) : trace_layers(keys, seed, input);
  deferred.reset();
  if (const auto weights = keys.find("weights")) {
    const std::filesystem::path file = weights->path();
    const auto except = read_patterns(keys.find("weights_except"));
    const Weights values = in_context(weights->label(), [&] {
      return maps_files(use) ? data::map_weights(file) : load_weights(file);
    });
    plan = in_context(fmt::format("{}: {} does not fit the model", weights->label(), file.string()),
                      [&] { return plan.with_weights(values, except); });
  } else if (const auto except = keys.find("weights_except")) {
    except->fail("needs model.weights");
  }
  if (const auto lora = keys.find("lora")) {
    const LoraOptions options = read_lora(*lora, seed);
    plan = in_context(lora->label(), [&] { return add_lora(plan, options); });
  }
  if (const auto freeze = keys.find("freeze")) {
    const auto patterns = read_patterns(freeze);
    plan = in_context(freeze->label(), [&] { return plan.freeze(patterns); });
  }
  limit.check(plan);
  return plan;
}

std::optional<KeptPreparation> read_kept_preparation(const Setting& table, const Recipe& recipe) {
  if (const auto keep = table.find("keep_preparation"); keep && !keep->boolean()) return {};
  const auto weights = table.find("weights");
  const auto file = table.find("file");
  std::optional<KeptPreparation> kept;
  if (weights) {
    const std::filesystem::path path = weights->path();
    if (const auto own =
            in_context(weights->label(), [&] { return preparation_of_weights(path); })) {
      kept = KeptPreparation{*own};
    }
  }
  const bool is_of_weights = kept.has_value();
  if (const auto except = table.find("weights_except"); kept && except) {
    const ModelSizeLimit limit(table, kept->preparation.input());
    const Plan plan = file ? load_plan(table, ModelUse::in_memory)
                           : trace_layers(table, 0, kept->preparation.input());
    const auto fresh = read_patterns(except);
    kept = in_context(except->label(),
                      [&] { return KeptPreparation::of(kept->preparation, plan, fresh); });
  }
  if (!kept && file) {
    const ModelInfo info = read_plan_info(*file);
    if (info.preparation) kept = KeptPreparation{*info.preparation};
  }
  if (!kept || !(kept->features || kept->label)) return {};
  try {
    kept->check(recipe);
  } catch (const Error& error) {
    (is_of_weights ? *weights : *file)
        .fail(fmt::format("has a preparation that [data] does not fit: {}. To fit a new one, which "
                          "the weights were not trained for, set model.keep_preparation = false",
                          error.what()));
  }
  return kept;
}

}  // namespace weft::job
