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

/// The sites' part of a federated method. The default is FedAvg's.
struct Method {
  std::string job;      ///< The id under which a site keeps its own state.
  double proximal = 0;  ///< As in Strategy::Needs,
  bool controls = false;
  /// Whether a site sends the change in each parameter, and not its value. Compression needs that.
  bool sends_changes = false;
  std::string compressor;  ///< A name, or none.
  double compressor_setting = 0;
  std::vector<std::string> personal;  ///< The names of the weights that stay at each site, sorted.
  std::optional<Privacy> privacy;
  std::int64_t private_rounds = 0;  ///< How many a target epsilon has to last.
  std::optional<SecureAggregation> secure_aggregation;
  /// How many rounds a privacy budget must have room for, if the job is yet to begin.
  std::int64_t rounds_ahead = 0;
};

/// Which of a site's states a round goes on from. Each is known by the round that made it.
struct StateVersion {
  std::int64_t basis = 0;  ///< That of its last update that counted. 0 if none has.
  /// Checkpoints need none outside these two.
  std::int64_t keep_from = 0;
  std::int64_t keep_until = 0;
  /// The control variates in the states of this round and before no longer count.
  std::int64_t controls_after = 0;
};

using Compressors = std::vector<std::shared_ptr<const Compressor>>;

/// The method's compressor, among `own` or the library's, or null if it has none. Throws if it is
/// unknown.
std::shared_ptr<const Compressor> find_compressor(const Method& method, const Compressors& own);

/// The change that some parts stand for, with the type and shape of its parameter.
Tensor expand_as(const Compressor& compressor, const std::vector<Tensor>& parts, const Spec& spec);

/// How each weight that training changes travels back from a site.
enum class WeightKind : std::uint8_t {
  personal,   ///< Not at all.
  parameter,  ///< As its value or its change, perhaps compressed.
  buffer,     ///< As its value. So does a
  counter,    ///< buffer of integers.
};

/// For each weight of trained_layout. Throws if the method does not fit the model.
std::vector<WeightKind> weight_kinds(const Plan& model, const Method& method);

/// Those of such weights that are not personal.
std::vector<Array> shared_of(std::span<const Array> weights,
                             std::span<const WeightKind> weight_kinds);

}  // namespace weft::detail
