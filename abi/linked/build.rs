use swath_abi_generator::Abi;

fn main() -> std::io::Result<()> {
    println!("cargo::rustc-cfg=linked");
    // As a user's build script must, so that a shared library finds the program's functions.
    println!("cargo::rustc-link-arg-tests=-rdynamic");
    swath_abi_generator::generate(if cfg!(feature = "mpich") { Abi::Mpich } else { Abi::Standard })
}
