#pragma once

// The metadata that a trained model's files hold beside its weights, so that one file is enough to
// use the model correctly. Calls wait only for the disk, throw an Error, and are thread-safe.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>
#include <weft/plan.hpp>
#include <weft/preparation.hpp>

namespace weft {

struct ModelInfo {
  /// The preparation that the weights were trained with. None if they were trained on arrays.
  std::optional<Preparation> preparation;
  /// Weights that each site trained for itself. This model has only their starting values.
  std::vector<std::string> personal;
  bool diverged = false;  ///< Whether training had diverged by the time of these weights.
};

/// The plan with that info, which Plan::save and Plan::load keep. The info describes the weights'
/// values, so Plan::with_weights drops it. The info is not part of the fingerprint, and is not sent
/// to sites.
Plan with_info(const Plan& model, ModelInfo info);
/// The plan's info. None if it was never given any, which includes every plan of Weft 0.1.
std::optional<ModelInfo> info_of(const Plan& model);

/// Writes the model's weights as safetensors, with its preparation, if any, in the metadata.
void save_model_weights(const std::filesystem::path& file, const Plan& model);
/// The preparation in such a file, if any.
std::optional<Preparation> load_weights_preparation(const std::filesystem::path& file);

/// The parts of a model's preparation that further training must keep, because the pretrained
/// weights depend on them.
struct KeptPreparation {
  Preparation preparation;
  bool features = true;  ///< The columns, their categories and their statistics.
  bool label = true;     ///< The classes and their numbers, or a regression's scale.

  /// Decides which parts to keep when the weights that match the `fresh` patterns (see
  /// Plan::freeze) are reinitialised. A new first layer does not need `features`, and a new last
  /// layer does not need `label`.
  static KeptPreparation of(Preparation preparation, const Plan& model,
                            const std::vector<std::string>& fresh);

  /// Throws, naming the key, if the recipe asks for other rows or labels than those that are kept.
  void check(const Recipe& recipe) const;
  /// The kept statistics, for data that is read by `recipe`. Use this when both `features` and
  /// `label` are kept.
  Preparation with_recipe(const Recipe& recipe) const;
  /// The preparation of the new data, with the kept parts in place of its own.
  Preparation merged_into(const Preparation& surveyed) const;
};

}  // namespace weft
