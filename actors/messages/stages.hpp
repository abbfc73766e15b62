#pragma once

// The messages of parallel training. schema/messages.fbs explains the fields, and docs/protocol.md
// their order.

#include <optional>
#include <string>
#include <variant>
#include <vector>
#include <weft/training.hpp>

#include "actors/messages/streams.hpp"
#include "runtime/base/mapped_file.hpp"
#include "runtime/parallel/stage_batch.hpp"

namespace weft::actors {

struct StagePeer {
  std::size_t rank = 0;
  std::string name;
  Route route = via_driver;
};

struct InstallStage {
  Id request = 0;
  TrainingConfig config;
  std::vector<std::size_t> cuts;
  std::size_t replicas = 1;
  std::size_t rank = 0;
  std::vector<StagePeer> peers;
};

struct StateTensor {
  std::size_t weight = 0;
  std::size_t part = 0;
  std::variant<detail::Array, detail::FileSlice, Subprogram> source;
};

struct LoadStage {
  Id request = 0;
  std::vector<StateTensor> tensors;
};

struct SaveStage {
  Id request = 0;
  std::vector<std::size_t> weights;
  bool with_optimizer = false;
  std::string file;
};

struct RunStage {
  Id request = 0;
  detail::StageBatch batch;
  std::optional<Task> evaluate;
  bool is_first = false;
  bool is_last = false;
  bool traces = false;
};

struct UpdateStage {
  double lr = 0;
  std::int64_t step = 1;
  double scale = 1;
};

struct StageTensors {
  enum class Channel : std::uint8_t { activations, gradients, sum };

  Route route = via_driver;
  std::size_t sender = 0;
  std::size_t receiver = 0;
  Id request = 0;
  Channel channel = Channel::activations;
  std::size_t index = 0;
  std::size_t hop = 0;
  std::vector<detail::Array> tensors;
};

struct StageActivity {
  enum class Kind : std::uint8_t { forward, backward, weight_gradients, sum, optimizer, wait };

  Kind kind = Kind::forward;
  std::size_t index = 0;
  double begin = 0;
  double end = 0;
};

struct StageReply {
  static constexpr std::size_t max_activities = 16384;

  Id request = 0;
  std::optional<std::string> fault;
  bool lost_link = false;
  bool lacks_file = false;
  double loss = 0;
  double numerator = 0;
  double denominator = 0;
  double squared_norm = 0;
  std::optional<Evaluation> evaluation;
  std::vector<StageActivity> activities;
  /// For a SaveStage: each weight's value, followed by its optimiser's state if that was asked for.
  std::vector<detail::Array> tensors;
};

}  // namespace weft::actors
