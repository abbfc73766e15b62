#include "runtime/parallel/stage_compiler.hpp"

#include <set>
#include <weft/ops.hpp>

#include "runtime/plan/plan_data.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/transforms/differentiate.hpp"
#include "runtime/transforms/forward_passes.hpp"
#include "runtime/transforms/recompute.hpp"

namespace weft::detail {
namespace {

/// Moves each instruction from `first` on to just after the last one whose result it reads. A
/// gradient is then added to its sum, and freed, as soon as it is computed.
void run_early(Program& program, std::size_t first) {
  std::vector<std::size_t> ready(program.specs.size());
  std::multimap<std::size_t, Instruction> ordered;
  for (std::size_t i = 0; i < program.instructions.size(); ++i) {
    std::size_t place = i < first ? i : 0;
    for (const Id id : program.instructions[i].inputs) place = std::max(place, ready[id]);
    for (const Id id : program.instructions[i].outputs) ready[id] = place;
    ordered.emplace(place, std::move(program.instructions[i]));
  }
  program.instructions.clear();
  for (auto& [place, instruction] : ordered) program.instructions.push_back(std::move(instruction));
}

/// Records a stage's forward, and then its gradients, at fixed lengths.
class StageRecording {
 public:
  StageRecording(const StageLayout& layout, std::size_t stage, bool is_training,
                 const Lengths& lengths)
      : layout_(layout), stage_(stage), staged_(is_training ? layout.training : layout.evaluation) {
    recorder.is_training_step = is_training;
    record_forward(lengths);
    if (!is_training) return;
    optimize_forward(recorder.program);
    record_backward();
  }

  CompiledStage compiled;
  std::vector<PhaseGoal> goals;
  Recorder recorder;

 private:
  void record_forward(const Lengths& lengths) {
    const Program& whole = staged_.program;
    const StagedProgram::Stage& own = staged_.stages[stage_];
    Program part{whole.specs};
    std::vector<Tensor> inputs;
    const auto take = [&](Id id) {
      part.inputs.push_back(id);
      const Spec spec{whole.specs[id].dtype, substitute(whole.specs[id].shape, lengths)};
      spec.check();
      return values_[id] = recorder.id_of(inputs.emplace_back(recorder.input(spec)));
    };
    for (const std::size_t i : own.inputs) compiled.inputs[i] = take(whole.inputs[i]);
    for (const StageEdge& edge : staged_.edges) {
      for (const Id id : edge.values) {
        if (edge.to == stage_) compiled.activations_in[edge.from].push_back(take(id));
        if (edge.from == stage_) part.outputs.push_back(id);
      }
    }
    for (const std::size_t i : own.outputs) part.outputs.push_back(whole.outputs[i]);
    for (const std::size_t i : own.instructions) part.instructions.push_back(whole.instructions[i]);
    check_unrolling(part, lengths);
    const std::vector<Tensor> outputs = replay(part, std::move(inputs), lengths);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      values_[part.outputs[i]] = recorder.id_of(outputs[i]);
    }

    PhaseGoal& goal = goals.emplace_back();
    for (const Id id : part.outputs) goal.outputs.push_back(values_.at(id));
    for (const std::size_t i : own.outputs) compiled.results.push_back(output(i));
    for (const StageEdge& edge : staged_.edges) {
      if (edge.from != stage_) continue;
      for (const Id id : edge.values) {
        compiled.activations_out[edge.to].push_back(values_.at(id));
      }
    }
  }

  Id output(std::size_t position) const { return values_.at(staged_.program.outputs[position]); }
  bool has_output(std::size_t position) const {
    return std::ranges::binary_search(staged_.stages[stage_].outputs, position);
  }

  /// The micro-batch's fraction of the batch's rows.
  Tensor share() {
    const auto [entry, is_new] = compiled.inputs.try_emplace(layout_.inputs.share());
    if (is_new) entry->second = recorder.program.add_input({DType::float64, {}});
    return recorder.symbol(entry->second);
  }

  std::vector<Seed> record_seeds() {
    std::vector<Seed> seeds;
    for (const StageEdge& edge : staged_.edges) {
      if (edge.from != stage_) continue;
      for (const Id id : edge.gradients) {
        const Id root = values_.at(id);
        seeds.push_back({root, recorder.program.add_input(Spec(recorder.program.specs[root]))});
        compiled.gradients_in[edge.to].push_back(seeds.back().gradient);
      }
    }
    if (has_output(0)) {
      const Tensor loss = recorder.symbol(output(0));
      seeds.push_back({output(0), recorder.id_of(reshape(share().to(loss.dtype()), loss.shape()))});
    }
    return seeds;
  }

  void record_backward() {
    const std::vector<Seed> seeds = record_seeds();
    std::vector<Id> wanted;
    for (const StageEdge& edge : staged_.edges) {
      if (edge.to != stage_) continue;
      for (const Id id : edge.gradients) wanted.push_back(values_.at(id));
    }
    for (const auto& [position, id] : compiled.inputs) {
      if (layout_.inputs.is_weight(position) &&
          layout_.is_trained[position - layout_.inputs.first_weight()]) {
        wanted.push_back(id);
      }
    }
    const std::vector<std::optional<Id>> found = differentiate(recorder.program, seeds, wanted);
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (found[i]) gradients_[wanted[i]] = *found[i];
    }

    const std::size_t first_added = recorder.program.instructions.size();
    PhaseGoal& goal = goals.emplace_back();
    for (const StageEdge& edge : staged_.edges) {
      if (edge.to != stage_) continue;
      for (const Id id : edge.gradients) {
        const Id value = values_.at(id);
        goal.outputs.push_back(gradients_.contains(value)
                                   ? gradients_.at(value)
                                   : recorder.id_of(zeros_like(recorder.symbol(value))));
        compiled.gradients_out[edge.from].push_back(goal.outputs.back());
      }
    }
    for (const Bucket& bucket : layout_.buckets) {
      if (std::ranges::binary_search(bucket.stages, stage_)) record_sums(bucket);
    }
    record_totals();
    run_early(recorder.program, first_added);
  }

  /// What this stage adds to a weight's sum, if anything.
  std::optional<Tensor> term_of(std::size_t weight) {
    if (layout_.is_trained[weight]) {
      const auto input = compiled.inputs.find(layout_.inputs.first_weight() + weight);
      if (input == compiled.inputs.end() || !gradients_.contains(input->second)) return {};
      return recorder.symbol(gradients_.at(input->second));
    }
    const auto number = std::ranges::lower_bound(layout_.buffers, weight) - layout_.buffers.begin();
    const std::size_t position = JoinedPrograms::loss_outputs + static_cast<std::size_t>(number);
    if (!has_output(position)) return {};
    return recorder.symbol(output(position)).to(DType::float64) * share();
  }

  /// Makes the last goal add `term` to a new input, whose id it returns.
  Id add_to_input(const Tensor& term) {
    const Tensor sum = recorder.input(Spec(spec_of(term)));
    goals.back().outputs.push_back(recorder.id_of(sum + term));
    return goals.back().updated.emplace_back(recorder.id_of(sum));
  }

  void record_sums(const Bucket& bucket) {
    goals.emplace_back();
    for (const Bucket::Entry& entry : bucket.entries) {
      if (const auto term = term_of(entry.weight))
        compiled.sums[entry.weight] = add_to_input(*term);
    }
  }

  void record_totals() {
    goals.emplace_back();
    std::vector<Tensor> terms;
    for (std::size_t i = 0; i < JoinedPrograms::loss_outputs && has_output(i); ++i) {
      terms.push_back(reshape(recorder.symbol(output(i)), {1}).to(DType::float64));
    }
    compiled.totals = terms.empty() ? recorder.program.add_input({DType::float64, {3}})
                                    : add_to_input(cat(terms) * share());
  }

  const StageLayout& layout_;
  std::size_t stage_;
  const StagedProgram& staged_;
  std::map<Id, Id> values_;  ///< From ids of the joined program to recorded ones.
  std::map<Id, Id> gradients_;
};

}  // namespace

std::size_t CompiledStage::size() const {
  std::size_t operations = 0;
  for (const Executable& executable : executables) operations += executable.size();
  return operations;
}

CompiledStage compile_stage(const StageLayout& layout, std::size_t stage, bool is_training,
                            const Lengths& lengths, kernels::Backend& backend,
                            Precision precision) {
  const Untracked untracked;
  StageRecording recording(layout, stage, is_training, lengths);
  CompiledStage compiled = std::move(recording.compiled);
  compiled.specs = recording.recorder.program.specs;
  compiled.phases = split_into_phases(recording.recorder.program, recording.goals);
  for (std::size_t i = 0; i < compiled.phases.size(); ++i) {
    Phase& phase = compiled.phases[i];
    const std::size_t updated =
        compiled.updated_counts.emplace_back(recording.goals[i].updated.size());
    for (const Id id : std::span(phase.outputs).subspan(updated)) {
      compiled.kept_bytes += static_cast<double>(compiled.specs[id].bytes());
    }
    // The most that is alive at once.
    double alive = 0;
    const auto expiring = last_uses(phase.program);
    for (std::size_t k = 0; k < expiring.size(); ++k) {
      const auto bytes = [&](Id id) {
        return static_cast<double>(phase.program.specs[id].bytes());
      };
      for (const Id id : phase.program.instructions[k].outputs) alive += bytes(id);
      compiled.working_bytes = std::max(compiled.working_bytes, alive);
      for (const Id id : expiring[k]) alive -= id < phase.inputs.size() ? 0 : bytes(id);
    }
    const CompileOptions options{.updated = updated,
                                 .exact = !is_training,
                                 .precision = is_training ? precision : Precision::float32};
    compiled.executables.push_back(compile(std::exchange(phase.program, {}), backend, options));
  }
  return compiled;
}

}  // namespace weft::detail
