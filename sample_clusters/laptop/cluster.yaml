# One machine, without SSH. From this folder:
#   workbench -c cluster.yaml run hello.yaml
name: laptop
hosts:
  - name: laptop
    transport: local
    # CPUs and memory are discovered. State them to keep some for yourself:
    # cpus: 4
    # mem: 8G
