#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>
#include <weft/site.hpp>

#include "actors/core/time.hpp"
#include "actors/messages/directory.hpp"
#include "actors/node/serving/served_files.hpp"
#include "runtime/train/served_trainer.hpp"

namespace weft::actors {

/// Runs, steps and saves the models that a site serves, and runs the plans that drivers upload. An
/// error inside a model goes only to the owner's log, since it could reveal the model or a row to a
/// driver.
class ServedModels {
 public:
  /// The longest that a step stays unsaved.
  static constexpr Duration save_interval{10'000};

  /// Reloads what was saved. Throws, naming the model, if one cannot be served.
  explicit ServedModels(const SiteConfig& config);

  const std::vector<Offer>& offers() const { return offers_; }

  /// Takes an uploaded plan, and returns the empty tensor that owns it. Throws if a `call` could
  /// not run the plan.
  detail::Array upload_plan(Conversation stream, const Bring& request);
  /// The outputs of a `call` or `call_grad` that the op table has accepted.
  std::vector<detail::Slot> invoke(Conversation stream, const Invoke& request, Time now);
  /// Ends a backward pass. If the decision is to commit, steps all the served models that the pass
  /// went through, or none if one fails. Otherwise drops their gradients.
  void settle(Conversation stream, const Settle& decision, Time now);
  /// Drops the gradients of a stream's undecided passes.
  void forget(Conversation stream);

  Time save_due() const { return save_due_; }
  /// Saves the models that have changed. A failure is logged, and retried later.
  void save(Time now);

 private:
  struct Model {
    std::string name;  ///< Empty for a plan that a driver has uploaded.
    detail::ServedTrainer model;
    std::optional<ServedFiles> files;  ///< None if the model is not saved.
    bool changed = false;
  };
  /// What one call of a served model or an uploaded plan saves for backward. With `kept` empty, it
  /// represents the uploaded plan itself.
  struct Call {
    Conversation stream = 0;
    std::size_t model = 0;
    std::shared_ptr<Model> uploaded;
    detail::ServedTrainer::Kept kept;
  };

  void add(const std::string& name, const ServedModel& served, const SiteConfig& config);
  std::vector<detail::Slot> forward(Conversation stream, const Invoke& request, Time now);
  std::vector<detail::Slot> backward(Conversation stream, const Invoke& request);
  /// An empty tensor that owns the call, so the call lives as long as the tensor store holds the
  /// tensor.
  detail::Array token_for(Call call);
  /// Null unless the tensor is a token of that stream.
  std::shared_ptr<const Call> call_of(Conversation stream, const detail::Array& token) const;
  void mark_changed(Model& model, Time now);
  template <class Action>
  auto with_hidden_errors(const Model& model, const Action& action) const;

  std::string node_;
  Device device_;
  std::deque<Model> models_;
  std::vector<Offer> offers_;
  std::map<const void*, std::weak_ptr<const Call>> calls_;
  std::size_t prune_at_ = 0;
  /// By stream, pass and model: the weights' gradients from each call.
  std::map<std::pair<Conversation, Conversation>,
           std::map<std::size_t, std::vector<std::vector<Tensor>>>>
      staged_;
  Time save_due_ = never;
};

}  // namespace weft::actors
