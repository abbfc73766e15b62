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

/// The models that a site keeps to itself, with their calls, steps and files, and the plans that
/// drivers bring. What goes wrong inside one is told only to the owner's log, since it would tell a
/// driver what the model is, or what a row holds.
class ServedModels {
 public:
  /// The longest that a step stays unsaved.
  static constexpr Duration save_interval{10'000};

  /// Reloads what was saved. Throws, naming the model, if one cannot be served.
  explicit ServedModels(const SiteConfig& config);

  const std::vector<Offer>& offers() const { return offers_; }

  /// The value of a Bring, which owns the plan. Throws if a `call` could not run that.
  detail::Array bring(Conversation stream, const Bring& request);
  /// The outputs of a `call` or `call_grad` that the op table has accepted.
  std::vector<detail::Slot> invoke(Conversation stream, const Invoke& request, Time now);
  /// All the models that the pass went through step, or none.
  void settle(Conversation stream, const Settle& decision, Time now);
  /// Drops the gradients of a stream's undecided passes.
  void forget(Conversation stream);

  Time save_due() const { return save_due_; }
  /// Logs a failure, and tries again later.
  void save(Time now);

 private:
  struct Model {
    std::string name;  ///< Empty if a driver has brought it.
    detail::ServedTrainer model;
    std::optional<ServedFiles> files;  ///< If it is saved.
    bool changed = false;
  };
  /// A call of a served model or of a brought one; or, with nothing kept, the brought one itself.
  struct Call {
    Conversation stream = 0;
    std::size_t model = 0;
    std::shared_ptr<Model> uploaded;
    detail::ServedTrainer::Kept kept;
  };

  void add(const std::string& name, const ServedModel& served, const SiteConfig& config);
  std::vector<detail::Slot> forward(Conversation stream, const Invoke& request, Time now);
  std::vector<detail::Slot> backward(Conversation stream, const Invoke& request);
  /// An empty tensor that owns the call, so the call lives as long as the store holds that.
  detail::Array token_for(Call call);
  /// Null unless the tensor is a token of that stream.
  std::shared_ptr<const Call> call_of(Conversation stream, const detail::Array& token) const;
  void touch(Model& model, Time now);
  template <class Action>
  auto inside(const Model& model, const Action& action) const;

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
