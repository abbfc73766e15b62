target_sources(weft_runtime PRIVATE
  activation.cpp attention.cpp autograd.cpp binary.cpp create.cpp index.cpp layout.cpp loss.cpp
  matmul.cpp norm.cpp pad.cpp pool.cpp promotion.cpp recurrent.cpp reduce.cpp table.cpp
  toolkit.cpp transfer.cpp unary.cpp window.cpp)
