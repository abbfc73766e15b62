#include "actors/node/serving/served_models.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "runtime/base/file.hpp"
#include "runtime/base/text.hpp"
#include "runtime/ir/op_definition.hpp"
#include "runtime/tensor/access.hpp"

namespace weft::actors {

using detail::Array;
using detail::Slot;

template <class Action>
auto ServedModels::with_hidden_errors(const Model& model, const Action& action) const {
  try {
    return action();
  } catch (const Error& error) {
    const std::string failed =
        model.name.empty() ? "the plan failed" : fmt::format("the model \"{}\" failed", model.name);
    detail::log(LogLevel::warning, fmt::format("{}: {}: {}", node_, failed, error.what()));
    throw Error(failed + "; its owner's log says why");
  }
}

ServedModels::ServedModels(const SiteConfig& config) : node_(config.name), device_(config.device) {
  for (const auto& [name, served] : config.models) {
    try {
      add(name, served, config);
    } catch (const std::exception& error) {
      throw Error(fmt::format("cannot serve \"{}\": {}", detail::printable(name), error.what()));
    }
  }
}

Array ServedModels::upload_plan(Conversation stream, const Bring& request) {
  Model model{{}, detail::ServedTrainer::with_caller_parameters(request.plan, device_)};
  model.model.seed(request.seed, node_);
  return token_for({.stream = stream, .uploaded = std::make_shared<Model>(std::move(model))});
}

std::vector<Slot> ServedModels::invoke(Conversation stream, const Invoke& request, Time now) {
  std::vector<Slot> outputs = request.instruction.op == Op::call ? forward(stream, request, now)
                                                                 : backward(stream, request);
  if (request.instruction.check_finite && all_finite(request.inputs[0]) &&
      !all_finite(outputs[0].array)) {
    throw Error("produced NaN or an infinity");
  }
  return outputs;
}

void ServedModels::settle(Conversation stream, const Settle& decision, Time now) {
  const auto staged = staged_.extract({stream, decision.pass});
  if (!staged || !decision.commit) return;
  std::vector<std::pair<Model*, detail::ServedTrainer::NextWeights>> steps;
  for (const auto& entry : staged.mapped()) {
    Model& model = models_[entry.first];
    steps.emplace_back(
        &model, with_hidden_errors(model, [&] { return model.model.compute_step(entry.second); }));
  }
  for (auto& [model, stepped] : steps) {
    model->model.take_step(std::move(stepped));
    mark_changed(*model, now);
  }
}

void ServedModels::forget(Conversation stream) {
  std::erase_if(staged_, [&](const auto& entry) { return entry.first.first == stream; });
}

void ServedModels::save(Time now) {
  save_due_ = never;
  for (Model& model : models_) {
    try {
      if (model.files && std::exchange(model.changed, false)) model.files->save(model.model);
    } catch (const Error& error) {
      detail::log(LogLevel::error, fmt::format("{}: {}", node_, error.what()));
      mark_changed(model, now);
    }
  }
}

void ServedModels::add(const std::string& name, const ServedModel& served,
                       const SiteConfig& config) {
  check_name(name, Role::driver);  // It becomes the name of a file.
  std::optional<ServedFiles> files;
  if (!config.state_dir.empty()) files.emplace(config.state_dir, name);
  const bool reloads = files && files->has_weights();
  const Plan plan = reloads ? files->load_weights(served.plan) : served.plan;
  // Without an optimiser, the model stays as it was saved and its files are not written again.
  if (!served.optimizer) files.reset();
  Model& model = models_.emplace_back(Model{name, {plan, served.optimizer, config.device}, files});
  model.model.seed(served.seed, name);
  if (files && reloads) {
    if (const auto progress = files->load_progress(); !progress || !model.model.resume(*progress)) {
      detail::log(LogLevel::warning,
                  fmt::format("{}: the optimiser of \"{}\" starts afresh: no state was saved for "
                              "these weights and this kind of optimiser",
                              node_, name));
    }
  } else if (files) {
    // Save at once, so that an unwritable folder is found before any training is lost.
    detail::make_private_folder(config.state_dir);
    files->save(model.model);
  }
  std::vector<Port> parts{plan.inputs()[0], plan.outputs()[0]};
  parts[0].name = "input";
  parts[1].name = "output";
  if (plan.inputs().size() == 2) parts.emplace_back(plan.inputs()[1]).name = "labels";
  offers_.push_back({.listing = {Listing::Kind::model, name, served.tags, std::move(parts)},
                     .trains = model.model.trains(),
                     .passes_gradient = model.model.passes_gradient()});
}

std::vector<Slot> ServedModels::forward(Conversation stream, const Invoke& request, Time now) {
  const detail::Settings settings{request.instruction.attributes};
  Call call{stream, static_cast<std::size_t>(settings.integer(0))};
  std::vector<Array> inputs = request.inputs;
  inputs.erase(inputs.begin() + 1);
  if (settings.integer(0) == uploaded_plan) {
    const auto plan = call_of(stream, inputs.at(1));
    if (!plan || !plan->uploaded) throw Error("no plan was uploaded for it");
    inputs.erase(inputs.begin() + 1);
    call.uploaded = plan->uploaded;
    call.uploaded->model.set_parameters(request.inputs[1]);
  }
  Model& model = call.uploaded ? *call.uploaded : models_.at(call.model);
  const bool training = settings.integer(1) != 0;
  auto [output, kept] =
      with_hidden_errors(model, [&] { return model.model.forward(inputs, training); });
  call.kept = std::move(kept);
  if (training) mark_changed(model, now);
  const detail::Spec announced{settings.dtype(3), settings.shape(4)};
  const bool keeps = settings.integer(2) != 0;
  return {{expect({std::move(output)}, announced).value()},
          {keeps ? token_for(std::move(call)) : Array::allocate({DType::uint8, {0}})}};
}

std::vector<Slot> ServedModels::backward(Conversation stream, const Invoke& request) {
  const auto call = call_of(stream, request.inputs[1]);
  if (!call || !call->kept.passes) throw Error("the call kept nothing for backward");
  const Model& model = call->uploaded ? *call->uploaded : models_[call->model];
  auto gradients = with_hidden_errors(
      model, [&] { return model.model.backward(call->kept, request.inputs[0]); });

  const detail::Settings settings{request.instruction.attributes};
  const Array nothing = Array::allocate({DType::float32, {0}});
  if (settings.integer(2) != 0 && !gradients.input) throw Error("no gradient reaches its input");
  const Slot of_input = detail::expect({settings.integer(2) != 0 ? *gradients.input : nothing},
                                       {settings.dtype(0), settings.shape(1)});
  const bool returns = call->uploaded && settings.integer(3) != 0;
  const Slot of_weights = detail::expect(
      {returns ? detail::fetch(detail::flatten_and_concat(gradients.weights)) : nothing},
      {DType::float32, settings.shape(4)});
  std::vector<Slot> outputs{{of_input.value()}, {of_weights.value()}};
  if (!call->uploaded && settings.integer(3) != 0 && !gradients.weights.empty()) {
    staged_[{stream, request.pass}][call->model].push_back(std::move(gradients.weights));
  }
  return outputs;
}

std::shared_ptr<const ServedModels::Call> ServedModels::call_of(Conversation stream,
                                                                const Array& token) const {
  const auto entry = calls_.find(token.data());
  auto call = entry != calls_.end() ? entry->second.lock() : nullptr;
  return call && call->stream == stream ? call : nullptr;
}

Array ServedModels::token_for(Call call) {
  if (calls_.size() >= prune_at_) {
    std::erase_if(calls_, [](const auto& entry) { return entry.second.expired(); });
    prune_at_ = 2 * calls_.size() + 64;
  }
  const auto owner = std::make_shared<Call>(std::move(call));
  calls_[owner.get()] = owner;
  return {{DType::uint8, {0}}, {owner, reinterpret_cast<std::byte*>(owner.get())}};
}

void ServedModels::mark_changed(Model& model, Time now) {
  if (!model.files) return;
  model.changed = true;
  save_due_ = std::min(save_due_, now + save_interval);
}

}  // namespace weft::actors
