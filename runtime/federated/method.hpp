#pragma once

// What a coordinator and its sites agree on, beyond the training config.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>
#include <weft/compression.hpp>
#include <weft/plan.hpp>
#include <weft/privacy.hpp>

#include "runtime/plan/plan_weights.hpp"

namespace weft::detail {

/// The settings of a federated method that the sites need. The defaults give FedAvg.
struct Method {
  std::string job;        ///< The id under which a site keeps its own state.
  double proximal = 0;    ///< FedProx's mu, as in Strategy::Needs.
  bool controls = false;  ///< Whether the method uses SCAFFOLD's control variates.
  /// Whether a site sends the change in each parameter, and not its value. Compression needs that.
  bool sends_changes = false;
  std::string compressor;  ///< The compressor's name, or empty for none.
  double compressor_setting = 0;
  std::vector<std::string> personal;  ///< The names of the weights that stay at each site, sorted.
  std::optional<Privacy> privacy;
  std::int64_t private_rounds = 0;  ///< How many rounds a target epsilon must cover.
  std::optional<SecureAggregation> secure_aggregation;
  /// For a job that has not begun: how many rounds the privacy budget must have room for.
  std::int64_t rounds_ahead = 0;
  /// Whether odd rounds train only the LoRA adapters' B, and even rounds only their A.
  bool alternates_factors = false;
  /// Whether a site's optimiser continues from its last round's moments and step counts.
  bool keeps_optimizer_state = false;
};

/// Tells a site which saved state a round continues from, and which states to keep. A state is
/// identified by the round that produced it.
struct StateVersion {
  std::int64_t basis = 0;  ///< The round of the site's last accepted update, or 0 if none.
  /// The coordinator's checkpoints need only the states from `keep_from` to `keep_until`,
  /// inclusive.
  std::int64_t keep_from = 0;
  std::int64_t keep_until = 0;
  /// The control variates in the states of this round and earlier count as zero.
  std::int64_t controls_after = 0;
};

using Compressors = std::vector<std::shared_ptr<const Compressor>>;

/// The method's compressor, among `own` or the library's, or null if it has none. Throws if it is
/// unknown.
std::shared_ptr<const Compressor> find_compressor(const Method& method, const Compressors& own);

/// Decompresses `parts` into a parameter's change, with the type and shape of `spec`.
Tensor expand_as(const Compressor& compressor, const std::vector<Tensor>& parts, const Spec& spec);

/// How a site sends back each weight that training changes.
enum class WeightKind : std::uint8_t {
  personal,   ///< Never sent.
  fixed,      ///< A LoRA factor that this round does not train, and does not send.
  parameter,  ///< Sent as its value or its change, perhaps compressed.
  buffer,     ///< A floating-point buffer, sent as its value.
  counter,    ///< An integer buffer, sent as its value.
};

constexpr bool is_sent(WeightKind kind) {
  return kind != WeightKind::personal && kind != WeightKind::fixed;
}

/// Returns the kind of each weight in trained_layout, in that round. Throws if the method does not
/// fit the model.
std::vector<WeightKind> weight_kinds(const Plan& model, const Method& method,
                                     std::int64_t round = 1);

/// Returns the weights that are sent. `weight_kinds` has the kind of each weight.
std::vector<Array> shared_of(std::span<const Array> weights,
                             std::span<const WeightKind> weight_kinds);

}  // namespace weft::detail
