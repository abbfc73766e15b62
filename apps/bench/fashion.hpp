#pragma once

// Fashion-MNIST, from Debian's dataset-fashion-mnist. A part is "train" or "t10k".

#include <string>
#include <weft/training.hpp>

#include "models.hpp"

namespace bench {

std::string fashion_images(const std::string& part);
std::string fashion_labels(const std::string& part);

/// With the settings of apps/examples/fashion.toml, on the dataset "rows".
weft::TrainingConfig fashion_job(Model (*make)());
double fashion_accuracy(const weft::Plan& model, const weft::Plan& loss);

}  // namespace bench
