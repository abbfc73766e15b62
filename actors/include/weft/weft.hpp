#pragma once

// All of Weft's core library. It leaves out headers that need more to be linked, such as
// <weft/onnx.hpp>, <weft/job.hpp> and <weft/prometheus.hpp>.

#include <weft/approval.hpp>
#include <weft/approvals.hpp>
#include <weft/authority.hpp>
#include <weft/autograd.hpp>
#include <weft/bindings.hpp>
#include <weft/cluster.hpp>
#include <weft/dataset.hpp>
#include <weft/federation.hpp>
#include <weft/files.hpp>
#include <weft/functional.hpp>
#include <weft/gpu.hpp>
#include <weft/interceptor.hpp>
#include <weft/join.hpp>
#include <weft/loader.hpp>
#include <weft/log.hpp>
#include <weft/lora.hpp>
#include <weft/metrics.hpp>
#include <weft/model_info.hpp>
#include <weft/nn.hpp>
#include <weft/ops.hpp>
#include <weft/optim.hpp>
#include <weft/parallel.hpp>
#include <weft/partition.hpp>
#include <weft/plan.hpp>
#include <weft/plan_module.hpp>
#include <weft/preparation.hpp>
#include <weft/privacy.hpp>
#include <weft/raw_data.hpp>
#include <weft/row_source.hpp>
#include <weft/status.hpp>
#include <weft/tensor.hpp>
#include <weft/threads.hpp>
#include <weft/tls.hpp>
#include <weft/tokenizer.hpp>
#include <weft/training.hpp>
#include <weft/version.hpp>
