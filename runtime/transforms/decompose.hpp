#pragma once

#include <functional>

#include "runtime/ir/program.hpp"
#include "runtime/tensor/recorder.hpp"

namespace weft::detail {

/// Records as tracing does, with free lengths and without decomposing any op.
struct PlanRecorder final : Recorder {
  std::optional<bool> traces_training() const override { return false; }
};

/// A plan's program, with each chosen instruction replaced by its op's decomposition. The inputs
/// stay as they are, and the values are numbered in order. The decomposition must take the
/// instruction's lengths, which for most ops means that they are fixed.
Program decompose_where(const Program& program,
                        const std::function<bool(const Instruction&)>& is_chosen);

}  // namespace weft::detail
